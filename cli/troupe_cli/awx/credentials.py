"""Credentials become Secrets to fill in, wired as AWX injects them."""

import re
from functools import cache, cached_property
from typing import Any

from jinja2.sandbox import ImmutableSandboxedEnvironment

from troupe_cli.awx.credential_types import INJECTING, LOOKUPS, NOT_FOR_JOBS
from troupe_cli.awx.documents import each_text
from troupe_cli.awx.hiding import fields_of
from troupe_cli.awx.items import WORDS, Fields, Item, Ref, quoted
from troupe_cli.awx.outcome import Outcome, to_fill
from troupe_cli.awx.resolving import Unresolved, names_in
from troupe_cli.awx.secret_names import names_secret
from troupe_cli.awx.wiring import Mover, Wiring, files_path
from troupe_core import FILL_IN
from troupe_core.values.wording import some_of

MACHINE, SOURCE_CONTROL, VAULT = "Machine", "Source Control", "Vault"
LOGIN_KEYS = {
    "username": "username",
    "ssh_key_data": "ssh-privatekey",
    "ssh_key_unlock": "passphrase",
    "password": "password",
}
KNOWN_HOSTS = to_fill("what ssh-keyscan prints for the hosts")
# With Jinja's own defaults, as in AWX, and not with Ansible's.
SANDBOX = ImmutableSandboxedEnvironment()
PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def type_of(credential: Item) -> str:
    return (credential.ref("credential_type") or Ref("")).name


class Credentials:
    def __init__(self, out: Outcome) -> None:
        self._out = out
        self.wiring = cache(self._wiring)
        self.stand_in = cache(self._stand_in)

    def _stand_in(self, ref: Ref) -> Item:
        """For one of which an export has only the name and the type."""
        item = Item("credential", ref.name, ref.organization, {"credential_type": ref.within})
        needed = {MACHINE: "username ssh_key_data", SOURCE_CONTROL: "username password"}.get(ref.within or "", "")
        item.fields["inputs"] = {name: to_fill(name) for name in needed.split()}
        item.notes.differ("it is not in the files, so only its type is known; add the keys that it lacks")
        self._out.catalog.items.append(item)
        return item

    def find(self, ref: Ref, near: Item) -> Item | str:
        if ref.within and not self._out.catalog.candidates(["credential"], ref, near):
            return self.stand_in(ref)
        return self._out.catalog.find("credential", ref, near)

    @cached_property
    def _looked_up(self) -> set[tuple[str, str]]:
        """The fields that AWX fetches from a store of secrets, with their credentials' names."""
        sources = self._out.catalog.each("credential_input_source")
        return {((one.ref("target_credential") or Ref("")).name, one.text("input_field_name")) for one in sources}

    def inputs(self, credential: Item, secret: set[str] | None = None) -> Fields:
        """With a mark in place of all that is secret or not known."""
        found: Fields = {name: to_fill(name) for owner, name in sorted(self._looked_up) if owner == credential.name}
        for name, value in credential.mapping("inputs").items():
            is_secret = name in (secret or ()) or names_secret(str(name))
            if value == "ASK":
                credential.notes.differ(f"AWX asks for {quoted(name)} at each launch; here it is kept in the Secret")
            # An old export, and the collection's own, have an empty text for a secret that is set.
            if value in ("", None) and not is_secret:
                continue
            is_hidden = is_secret or isinstance(value, Unresolved) or self._out.hider.is_secret("", value)
            found[str(name)] = to_fill(name) if is_hidden and not isinstance(value, bool) else value
        return found

    def login(self, credential: Item) -> dict[str, str]:
        given = self.inputs(credential)
        return {key: str(given[name]) for name, key in LOGIN_KEYS.items() if name in given}

    def _wiring(self, credential: Item, namespace: str) -> Wiring:
        kind = type_of(credential)
        custom = self._out.catalog.candidates(["credential_type"], Ref(kind), credential)
        if kind == MACHINE:
            return self._machine(credential, namespace)
        if kind == VAULT:
            self.inputs(credential)  # For its notes.
            secret = self._out.add_secret(namespace, credential, "", {"password": to_fill("vault_password")})
            return Wiring(credentials={"vaultSecretRefs": [secret]})
        if custom:
            return self._custom(credential, custom[0], namespace)
        if kind in INJECTING:
            required, injectors = INJECTING[kind]
            values = {name: to_fill(name) for name in required.split()} | self.inputs(credential, {"ssl_ca_cert"})
            return _Injection(self._out, credential, namespace, values, keeps_empty=False).wire(injectors)
        if kind in NOT_FOR_JOBS or any(name in kind for name in LOOKUPS):
            credential.read.add("inputs")
            instead = "fill the Secrets from that store, as with the External Secrets Operator"
            credential.notes.differ(f"it has no Secret: {NOT_FOR_JOBS.get(kind, instead)}")
        elif kind == SOURCE_CONTROL:
            self._out.add_secret(namespace, credential, "", self.login(credential))
        else:
            credential.read.add("inputs")
            credential.fault(str(self._out.catalog.find("credential_type", Ref(kind), credential)))
        return Wiring()

    def _machine(self, credential: Item, namespace: str) -> Wiring:
        given, login, wiring = self.inputs(credential), self.login(credential), Wiring()
        if not login.keys() & {"ssh-privatekey", "password"}:
            credential.notes.differ("it has neither a key nor a password; if AWX looks one up, add it to the Secret")
        else:
            login["known_hosts"] = KNOWN_HOSTS
        if "ssh_public_key_data" in given:
            credential.fault("it has a signed SSH certificate, which Troupe's SSH Secret does not take")
        wiring.credentials["sshSecretRef"] = self._out.add_secret(
            namespace, credential, "", {"username": "root"} | login
        )
        if "become_password" in given:
            become = {"password": given["become_password"]}
            wiring.credentials["becomeSecretRef"] = self._out.add_secret(namespace, credential, "become", become)
        settings = {"ANSIBLE_BECOME_METHOD": "become_method", "ANSIBLE_BECOME_USER": "become_username"}
        env = {key: f"{{{{ {name} }}}}" for key, name in settings.items()}
        wiring.add(_Injection(self._out, credential, namespace, given, keeps_empty=False).wire({"env": env}))
        return wiring

    def _custom(self, credential: Item, kind: Item, namespace: str) -> Wiring:
        fields, required = fields_of(kind), kind.mapping("inputs").get("required")
        secret = {name for name, one in fields.items() if one.get("secret")}
        values: Fields = {name: False for name, one in fields.items() if one.get("type") == "boolean"}
        values |= {name: to_fill(name) for name in fields if isinstance(required, list) and name in required}
        for name, one in fields.items():
            if (usual := one.get("default")) not in (None, ""):
                values[name] = to_fill(name) if name in secret or self._out.hider.is_secret(name, usual) else usual
        values |= self.inputs(credential, secret)
        if not credential.is_export and (unset := [*map(quoted, sorted(secret - values.keys()))]):
            credential.notes.differ(
                f"{some_of(unset)} is empty; if it was typed into AWX, give it any value in the files"
            )
        for name in (name for name, one in fields.items() if one.get("type") == "boolean"):
            values[name] = WORDS.get(str(values[name]).lower(), values[name])
        kind.note_unresolved("injectors", injectors := kind.mapping("injectors"))
        kind.notes.say("the wiring of its credentials")
        if kind.faults:
            credential.fault(f"{kind.title} has not come over")
        return _Injection(self._out, credential, namespace, values, keeps_empty=True).wire(injectors)


class _Injection:
    """What holds a secret goes into a Secret, and the rest into a ConfigMap, where the output does not mask it."""

    def __init__(self, out: Outcome, credential: Item, namespace: str, values: Fields, *, keeps_empty: bool) -> None:
        self._out, self._credential, self._namespace, self._values = out, credential, namespace, values
        self._keeps_empty, self._wiring = keeps_empty, Wiring()
        self._paths: Any = {}

    def _rendered(self, name: str, template: object) -> str:
        template = str(template)
        try:
            used = names_in(template)
            files = {"filename": self._paths}
            values = dict.fromkeys(used, "") | self._values | {"tower": files, "awx": files}
            text = SANDBOX.from_string(template).render(values)
        except Exception:  # An expression can raise anything.
            return to_fill(f"what this gives: {template}")
        if not used and self._out.hider.is_secret(name, text):
            return to_fill(name)
        # A filter has been at the mark, and the user must do the same to the value.
        marks = [self._values[one] for one in used if FILL_IN in str(self._values.get(one))]
        is_filtered = re.search(
            rf"\b({'|'.join(one for one in used if self._values.get(one) in marks)})\s*[|.\[]", template
        )
        return to_fill(f"what this gives: {template}") if marks and is_filtered else text

    def _refer(self, field: str, part: str, data: dict[str, str]) -> dict[str, str]:
        """Returns, for each key, the name of the object that has it."""
        hidden = {
            key: value for key, value in data.items() if FILL_IN in value or self._out.hider.scrubbed(value) != value
        }
        places: dict[str, str] = {}
        if hidden:
            reference = self._out.add_secret(self._namespace, self._credential, part, hidden)
            self._wiring.references.append((field, {"secretRef": reference}))
            places |= dict.fromkeys(hidden, reference["name"])
        if shown := {key: value for key, value in data.items() if key not in hidden}:
            # Files of a Secret and a ConfigMap with one name would share a folder.
            reference = self._out.add_config_map(self._namespace, self._credential, f"plain {part}", shown)
            self._wiring.references.append((field, {"configMapRef": reference}))
            places |= dict.fromkeys(shown, reference["name"])
        return places

    def _each(self, templates: Any) -> dict[str, str]:
        texts = {str(name): self._rendered(str(name), template) for name, template in dict(templates or {}).items()}
        return {name: text for name, text in texts.items() if text or self._keeps_empty}

    def wire(self, injectors: Fields) -> Wiring:
        if not all(isinstance(injectors.get(part) or {}, dict) for part in ("file", "env", "extra_vars")):
            self._credential.fault("its type's injectors are not mappings")
            return self._wiring
        self._files(injectors.get("file") or {})
        env = self._each(injectors.get("env"))
        self._wiring.env = {name: text for name, text in env.items() if "$(TROUPE_FILES)" in text}
        self._wiring.env_owners = dict.fromkeys(env, self._credential)
        if any(FILL_IN in text for text in self._wiring.env.values()):
            self._credential.fault("one variable of its environment holds both a secret and the path of a file")
        self._refer("envFrom", "env", {name: text for name, text in env.items() if name not in self._wiring.env})
        self._variables(injectors.get("extra_vars") or {})
        return self._wiring

    def _files(self, templates: Fields) -> None:
        if any(re.search(r"\b(tower|awx)\.filename", str(text)) for text in templates.values()):
            self._credential.fault("one of its files names another, whose path differs for each run")
        files = self._each({str(name).removeprefix("template."): text for name, text in templates.items()})
        self._paths = {key: files_path(name, key) for key, name in self._refer("filesFrom", "files", files).items()}
        self._paths = self._paths.get("template", self._paths)

    def _variables(self, templates: Fields) -> None:
        self._wiring.injected = {*templates}
        flat = {
            name: text for name, text in templates.items() if isinstance(text, str) and PLAIN_NAME.fullmatch(str(name))
        }
        flat = {name: text for name, text in self._each(flat).items() if "$(TROUPE_FILES)" not in text}
        self._refer("varsFrom", "vars", flat)
        mover = Mover(self._out, self._credential, self._namespace)
        for name in (
            name for name, one in templates.items() if name not in flat and (self._keeps_empty or one is None)
        ):

            def leaf(template: str, name: str = str(name)) -> str:
                if "$(TROUPE_FILES)" in (text := self._rendered(name, template)) and FILL_IN not in text:
                    return text.replace("$(TROUPE_FILES)", "{{ lookup('env', 'TROUPE_FILES') }}")
                return mover.reference((name, *sorted(names_in(template))), text)

            self._wiring.variables[name] = each_text(templates[name], leaf)
        self._wiring.add(mover.wiring())
