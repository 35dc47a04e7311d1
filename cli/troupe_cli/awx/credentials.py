"""Credentials become Secrets to fill in, wired as AWX injects them."""

from functools import cache, cached_property

from troupe_cli.awx.credential_types import INJECTING, LOOKUPS, NOT_FOR_JOBS
from troupe_cli.awx.hiding import fields_of
from troupe_cli.awx.injection import Injection
from troupe_cli.awx.items import WORDS, Fields, Item, Ref, quoted
from troupe_cli.awx.outcome import Outcome, to_fill
from troupe_cli.awx.resolving import Unresolved
from troupe_cli.awx.secret_names import names_secret
from troupe_cli.awx.wiring import Wiring
from troupe_core.values.wording import some_of

MACHINE, SOURCE_CONTROL, VAULT = "Machine", "Source Control", "Vault"
LOGIN_KEYS = {
    "username": "username",
    "ssh_key_data": "ssh-privatekey",
    "ssh_key_unlock": "passphrase",
    "password": "password",
}
KNOWN_HOSTS = to_fill("what ssh-keyscan prints for the hosts")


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
            return Injection(self._out, credential, namespace, values, keeps_empty=False).wire(injectors)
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
        wiring.add(Injection(self._out, credential, namespace, given, keeps_empty=False).wire({"env": env}))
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
        return Injection(self._out, credential, namespace, values, keeps_empty=True).wire(injectors)
