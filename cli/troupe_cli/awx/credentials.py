"""Converts AWX credentials into Secrets with placeholders, and into the Job fields that refer to those Secrets.

Machine, Vault and Source Control credentials have Secret formats of their own in Troupe. Every other type is converted
by following its injectors, so that a playbook finds the same variables and files as in AWX.
"""

import re
from functools import cache, cached_property

from troupe_cli.awx.credential_types import BUILT_IN_TYPES, NOT_FOR_JOBS, SECRET_STORE
from troupe_cli.awx.injectors import CredentialInjector
from troupe_cli.awx.jinja import Unresolved
from troupe_cli.awx.job_inputs import JobInputs
from troupe_cli.awx.objects import BOOLEANS, AwxObject, AwxRef, Fields, quoted
from troupe_cli.awx.output import ImportOutput, placeholder
from troupe_cli.awx.secret_detector import fields_of
from troupe_cli.awx.secret_names import is_secret_name
from troupe_core.values.phrases import some_of

MACHINE, SOURCE_CONTROL, VAULT = "Machine", "Source Control", "Vault"
# This maps AWX's field names to the keys of Troupe's SSH and git Secrets.
LOGIN_KEYS = {
    "username": "username",
    "ssh_key_data": "ssh-privatekey",
    "ssh_key_unlock": "passphrase",
    "ssh_public_key_data": "ssh-certificate",
    "password": "password",
}
# For a credential that the files lack, config as code gives only the name. These words in it suggest its type.
TYPES_BY_WORD = {
    r"machine|ssh": MACHINE,
    r"(?<!key.)(?<!hashicorp.)vault": VAULT,
    r"aws|amazon": "Amazon Web Services",
    r"azure": "Microsoft Azure Resource Manager",
    r"gce|gcp|google": "Google Compute Engine",
    r"vmware|vcenter": "VMware vCenter",
    r"satellite": "Red Hat Satellite 6",
}
KNOWN_HOSTS = placeholder("what ssh-keyscan prints for the hosts")


def type_of(credential: AwxObject) -> str:
    """Return the name of a credential's type, such as "Machine"."""
    return (credential.ref("credential_type") or AwxRef("")).name


def _guess_type(name: str) -> str | None:
    found = (kind for word, kind in TYPES_BY_WORD.items() if re.search(rf"(?i)(?<![a-z])({word})(?![a-z])", name))
    return next(found, None)


class CredentialConverter:
    """Converts each credential once for every namespace that uses it."""

    def __init__(self, out: ImportOutput) -> None:
        self._out = out
        self.convert = cache(self._convert)
        self._stub = cache(self._make_stub)

    def _make_stub(self, ref: AwxRef) -> AwxObject:
        """Make up a credential that the files refer to but do not contain. An export's reference gives its type.

        A guessed type is safe, because no Job starts before someone has filled in the credential's Secret.
        """
        kind = ref.within or _guess_type(ref.name)
        item = AwxObject("credential", ref.name, ref.organization, {"credential_type": kind}, is_missing=True)
        needed = {MACHINE: "username ssh_key_data", SOURCE_CONTROL: "username password"}.get(kind or "", "")
        item.fields["inputs"] = {name: placeholder(name) for name in needed.split()}
        if ref.within:
            item.notes.warn("it is not in the files, so only its type is known; add the keys that it lacks")
        else:
            guess = f"its name suggests the type {quoted(kind)}" if kind else "it is taken to set environment variables"
            item.notes.warn(f"it is not in the files, and {guess}; if that is wrong, fill in its stub and import again")
        self._out.catalog.items.append(item)
        return item

    def find(self, ref: AwxRef, referrer: AwxObject) -> AwxObject | str:
        """Return the credential that `ref` means, a stub if the files lack it, or a message that says why not."""
        if ref.within and not self._out.catalog.candidates(["credential"], ref, referrer):
            return self._stub(ref)
        found = self._out.catalog.find_by_name("credential", ref, referrer)
        return found if isinstance(found, str) or not found.is_missing else self._stub(ref)

    @cached_property
    def _external_fields(self) -> set[tuple[str, str]]:
        """The (credential name, field name) pairs whose values AWX fetches from an external secret store."""
        sources = self._out.catalog.each("credential_input_source")
        return {((one.ref("target_credential") or AwxRef("")).name, one.text("input_field_name")) for one in sources}

    def field_values(self, credential: AwxObject, secret_fields: set[str] | None = None) -> Fields:
        """Return a credential's field values, with a placeholder for each one that is secret or unknown.

        `secret_fields` names the fields that are secret although their names do not say so.
        """
        external = (name for owner, name in sorted(self._external_fields) if owner == credential.name)
        found: Fields = {name: placeholder(name) for name in external}
        for name, value in credential.mapping("inputs").items():
            is_secret = name in (secret_fields or ()) or is_secret_name(str(name))
            if value == "ASK":
                credential.notes.warn(f"AWX asks for {quoted(name)} at each launch; here it is kept in the Secret")
            # An empty secret is kept, since old exports and the collection's exports write a secret that is set as "".
            if value in ("", None) and not is_secret:
                continue
            is_hidden = is_secret or isinstance(value, Unresolved) or self._out.detector.is_secret("", value)
            found[str(name)] = placeholder(name) if is_hidden and not isinstance(value, bool) else value
        return found

    def login(self, credential: AwxObject) -> dict[str, str]:
        """Return the credential's login under the keys of Troupe's SSH and git Secrets."""
        given = self.field_values(credential)
        return {key: str(given[name]) for name, key in LOGIN_KEYS.items() if name in given}

    def _convert(self, credential: AwxObject, namespace: str) -> JobInputs:
        """Add the credential's Secrets to the namespace, and return what a Job needs in order to use them."""
        kind = type_of(credential)
        custom = self._out.catalog.candidates(["credential_type"], AwxRef(kind), credential)
        if kind == MACHINE:
            return self._convert_machine(credential, namespace)
        if kind == VAULT:
            # This is called only for the notes that it adds.
            self.field_values(credential)
            secret = self._out.add_secret(namespace, credential, "", {"password": placeholder("vault_password")})
            return JobInputs(credentials={"vaultSecretRefs": [secret]})
        if credential.is_missing and not kind:
            data = {"NAME": placeholder("one key for each environment variable that the credential sets")}
            secret = self._out.add_secret(namespace, credential, "env", data)
            return JobInputs(references=[("envFrom", {"secretRef": secret})])
        if custom:
            return self._convert_custom(credential, custom[0], namespace)
        if kind in BUILT_IN_TYPES:
            built_in = BUILT_IN_TYPES[kind]
            values: Fields = {name: placeholder(name) for name in built_in.required.split()}
            values |= self.field_values(credential, {"ssl_ca_cert"})
            injector = CredentialInjector(self._out, credential, namespace, values, keeps_empty=False)
            return injector.apply(built_in._asdict())
        if kind in NOT_FOR_JOBS or SECRET_STORE.search(kind):
            credential.used_fields.add("inputs")
            instead = "fill the Secrets from that store, for example with the External Secrets Operator"
            credential.notes.warn(f"it has no Secret: {NOT_FOR_JOBS.get(kind, instead)}")
        elif kind == SOURCE_CONTROL:
            self._out.add_secret(namespace, credential, "", self.login(credential))
        else:
            credential.used_fields.add("inputs")
            credential.add_error(str(self._out.catalog.find("credential_type", AwxRef(kind), credential)))
        return JobInputs()

    def _convert_machine(self, credential: AwxObject, namespace: str) -> JobInputs:
        """Convert a Machine credential into an SSH Secret, and a become Secret if it has a become password."""
        given, login, inputs = self.field_values(credential), self.login(credential), JobInputs()
        if not login.keys() & {"ssh-privatekey", "password"}:
            credential.notes.warn("it has neither a key nor a password; if AWX looks one up, add it to the Secret")
        else:
            login["known_hosts"] = KNOWN_HOSTS
        # AWX logs in as root if the credential names no user.
        login = {"username": "root"} | login
        inputs.credentials["sshSecretRef"] = self._out.add_secret(namespace, credential, "", login)
        if "become_password" in given:
            become = {"password": given["become_password"]}
            inputs.credentials["becomeSecretRef"] = self._out.add_secret(namespace, credential, "become", become)
        settings = {"ANSIBLE_BECOME_METHOD": "become_method", "ANSIBLE_BECOME_USER": "become_username"}
        env = {key: f"{{{{ {name} }}}}" for key, name in settings.items()}
        inputs.add(CredentialInjector(self._out, credential, namespace, given, keeps_empty=False).apply({"env": env}))
        return inputs

    def _convert_custom(self, credential: AwxObject, kind: AwxObject, namespace: str) -> JobInputs:
        """Convert a credential of the custom type `kind`, with that type's defaults and injectors."""
        fields, required = fields_of(kind), kind.mapping("inputs").get("required")
        secret_fields = {name for name, one in fields.items() if one.get("secret")}
        values: Fields = {name: False for name, one in fields.items() if one.get("type") == "boolean"}
        values |= {name: placeholder(name) for name in fields if isinstance(required, list) and name in required}
        for name, one in fields.items():
            if (default := one.get("default")) not in (None, ""):
                is_secret = name in secret_fields or self._out.detector.is_secret(name, default)
                values[name] = placeholder(name) if is_secret else default
        values |= self.field_values(credential, secret_fields)
        if not credential.is_export and (unset := [*map(quoted, sorted(secret_fields - values.keys()))]):
            credential.notes.warn(
                f"{some_of(unset)} is empty; if it was typed into AWX, give it any value in the files"
            )
        for name in (name for name, one in fields.items() if one.get("type") == "boolean"):
            values[name] = BOOLEANS.get(str(values[name]).lower(), values[name])
        kind.report_unresolved("injectors", injectors := kind.mapping("injectors"))
        kind.notes.add_result("the variables and files that its credentials give to Jobs")
        if kind.errors:
            credential.add_error(f"{kind.title} was not imported")
        return CredentialInjector(self._out, credential, namespace, values, keeps_empty=True).apply(injectors)
