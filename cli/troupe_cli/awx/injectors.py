"""Converts a credential by following its type's injectors.

Injectors are the Jinja templates by which AWX turns a credential's fields into files, environment variables and extra
vars. They are rendered here with a placeholder for each secret field. Only the secret parts of the result go into a
Secret, and the rest into a ConfigMap, because a Job's output masks everything that comes from a Secret: a host name
there would turn into asterisks.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from jinja2 import TemplateSyntaxError, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from troupe_cli.awx.jinja import variable_names
from troupe_cli.awx.job_inputs import JobInputs, SecretExtractor, files_path
from troupe_cli.awx.objects import AwxObject, Fields
from troupe_cli.awx.output import ImportOutput, placeholder, slug
from troupe_cli.awx.yaml_io import map_strings
from troupe_core import FILL_IN
from troupe_core.values.file_references import reference_to

# AWX renders injectors with Jinja's own defaults, not with Ansible's.
SANDBOX = ImmutableSandboxedEnvironment()
PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# In a Job's `env`, this stands for the folder with the files of `filesFrom`.
FILES = "$(TROUPE_FILES)"
EXPRESSION = re.compile(r"(\{\{-?)(.*?)(-?\}\})", re.DOTALL)
# These Jinja constructs may transform a value, where others only print it.
MUTATORS = nodes.Filter, nodes.FilterBlock, nodes.Getattr, nodes.Getitem, nodes.Call, nodes.Assign, nodes.For, nodes.Mod


class CredentialInjector:
    """Applies the injectors to one credential, adding its Secrets and ConfigMaps to the namespace.

    `values` are the credential's fields. With `keeps_empty`, an injector that renders as empty text still sets its
    variable, as it does for a custom type in AWX.
    """

    def __init__(
        self, out: ImportOutput, credential: AwxObject, namespace: str, values: Fields, *, keeps_empty: bool
    ) -> None:
        self._out, self._credential, self._namespace, self._values = out, credential, namespace, dict(values)
        self._keeps_empty, self._inputs = keeps_empty, JobInputs()
        self._paths: Any = {}
        """The value of `tower.filename` in injectors: one path, or a path for each named file."""
        self._placeholders = {str(value): name for name, value in values.items() if FILL_IN in str(value)}
        """Maps each placeholder that the user must replace with a secret to a name for it."""
        self._embedded: dict[str, str] = {}
        """The placeholders that stand inside a longer file or environment variable, by their key in the Secret."""

    def apply(self, injectors: Fields) -> JobInputs:
        """Return what a Job needs to get this credential.

        Files come first, since the other injectors use their paths.
        """
        if not all(isinstance(injectors.get(key) or {}, dict) for key in ("file", "env", "extra_vars")):
            self._credential.add_error("its type's injectors are not mappings")
            return self._inputs
        self._inject_files(injectors.get("file") or {})
        self._inject_env(injectors.get("env") or {})
        self._inject_variables(injectors.get("extra_vars") or {})
        self._store("filesFrom", "fields", self._embedded)
        return self._inputs

    def _transforms_secret(self, template: str) -> bool:
        """Return whether the template does more with a secret field than print it."""
        secrets = {name for name, value in self._values.items() if str(value) in self._placeholders}
        return any(
            name.name in secrets
            for node in SANDBOX.parse(template).find_all(MUTATORS)
            if not (isinstance(node, nodes.Filter) and node.name in ("d", "default"))
            for name in node.find_all(nodes.Name)
        )

    def _render(self, name: str, template: object) -> str:
        """Render the injector `name` with the credential's fields.

        An expression that transforms a secret, such as `{{ password | b64encode }}`, must not be applied to the
        placeholder. It becomes a placeholder of its own, which asks the user for the expression's result.
        """

        def replace_expression(found: re.Match[str]) -> str:
            try:
                if not self._transforms_secret(found[0]):
                    return found[0]
            except TemplateSyntaxError:  # The braces are inside a string or a raw block.
                return found[0]
            mark = placeholder(f"the result of {found[0]}")
            self._values[variable := f"mark_{len(self._values)}"] = mark
            self._placeholders.setdefault(mark, found[2])
            return f"{found[1]} {variable} {found[3]}"

        template = str(template)
        try:
            used = variable_names(template)
            files = {"filename": self._paths}
            if self._transforms_secret(simplified := EXPRESSION.sub(replace_expression, template)):
                return placeholder(f"the result of {template}")
            values = dict.fromkeys(used, "") | self._values | {"tower": files, "awx": files}
            text = SANDBOX.from_string(simplified).render(values)
        except Exception:  # An expression can raise anything.
            return placeholder(f"the result of {template}")
        return placeholder(name) if not used and self._out.detector.is_secret(name, text) else text

    def _is_secret(self, text: str) -> bool:
        return FILL_IN in text or self._out.detector.mask(text) != text

    def _split(self, text: str) -> list[str]:
        """Split text into its placeholders and the plain text between them.

        The text stays in one piece if a secret would remain in the plain parts.
        """
        pattern = "|".join(map(re.escape, sorted(self._placeholders, key=len, reverse=True)))
        pieces = [piece for piece in re.split(f"({pattern})", text) if piece] if pattern else [text]
        has_other_secret = any(self._is_secret(one) for one in pieces if one not in self._placeholders)
        return [text] if has_other_secret or not pieces else pieces

    def _with_file_references(self, text: str) -> str:
        """Replace each placeholder inside a longer text with a reference to a Secret's key, which a run fills in."""

        def reference(mark: str) -> str:
            key = slug(self._out.detector.mask(self._placeholders[mark]))
            while self._embedded.setdefault(key, mark) != mark:
                key += "-"
            return reference_to(self._out.secret_name(self._namespace, self._credential, "fields"), key)

        pieces = self._split(text)
        return "".join(reference(one) if one in self._placeholders else one for one in pieces) if pieces[1:] else text

    def _store(self, field: str, suffix: str, data: dict[str, str]) -> dict[str, str]:
        """Store the secret entries of `data` in a Secret and the rest in a ConfigMap. List both in the Job's `field`.

        `suffix` goes into their names. The result maps each key to the name of the object that holds it.
        """
        holders: dict[str, str] = {}
        if secret := {key: value for key, value in data.items() if self._is_secret(value)}:
            reference = self._out.add_secret(self._namespace, self._credential, suffix, secret)
            self._inputs.references.append((field, {"secretRef": reference}))
            holders |= dict.fromkeys(secret, reference["name"])
        if plain_values := {key: value for key, value in data.items() if key not in secret}:
            # The ConfigMap needs another name than the Secret, or their files would share a folder.
            reference = self._out.add_config_map(self._namespace, self._credential, f"plain {suffix}", plain_values)
            self._inputs.references.append((field, {"configMapRef": reference}))
            holders |= dict.fromkeys(plain_values, reference["name"])
        return holders

    def _render_all(self, templates: Fields, change: Callable[[str], str] = str) -> dict[str, str]:
        """Render a mapping of injectors, and apply `change` to each result."""
        texts = {str(name): self._render(str(name), template) for name, template in templates.items()}
        return {name: change(text) for name, text in texts.items() if text or self._keeps_empty}

    def _inject_files(self, templates: Fields) -> None:
        if any(re.search(r"\b(tower|awx)\.filename", str(text)) for text in templates.values()):
            self._credential.add_error("one of its files contains the path of another, which differs for each run")
        named = {str(name).removeprefix("template."): text for name, text in templates.items()}
        files = self._render_all(named, self._with_file_references)
        self._paths = {key: files_path(name, key) for key, name in self._store("filesFrom", "files", files).items()}
        self._paths = self._paths.get("template", self._paths)

    def _inject_env(self, templates: Fields) -> None:
        env = self._render_all(templates, self._with_file_references)
        # References to files are expanded only in the Job's own `env`, not in `envFrom`.
        self._inputs.env = {name: text for name, text in env.items() if "$(TROUPE_FILE" in text}
        self._inputs.env_owners = dict.fromkeys(env, self._credential)
        if any(FILL_IN in text for text in self._inputs.env.values()):
            self._credential.add_error("one variable of its environment holds both a secret and the path of a file")
        self._store("envFrom", "env", {name: text for name, text in env.items() if name not in self._inputs.env})

    def _inject_variables(self, templates: Fields) -> None:
        """Apply the `extra_vars` injectors.

        A variable that is one string, wholly secret or wholly plain, becomes a key of `varsFrom`. One that is nested,
        mixes both or has a file's path becomes Jinja in the Job's variables, which puts it together from such keys.
        """
        self._inputs.injected = {*templates}
        plain = {
            name: one for name, one in templates.items() if isinstance(one, str) and PLAIN_NAME.fullmatch(str(name))
        }
        rendered = self._render_all(plain)
        flat = {name: text for name, text in rendered.items() if FILES not in text and not self._split(text)[1:]}
        extractor, plain_values = SecretExtractor(self._out, self._credential, self._namespace), dict[str, str]()
        prefix = self._out.secret_name(self._namespace, self._credential, "").replace("-", "_")

        def convert_string(path: tuple[str, ...], template: str) -> str:
            """Convert one string of such a variable into Jinja."""
            pieces = self._split(self._render(path[0], template))
            fields = sorted(variable_names(template) & self._values.keys())
            return "".join(convert_piece((*path, *fields), one, len(pieces) > 1) for one in pieces)

        def convert_piece(path: tuple[str, ...], text: str, is_partial: bool) -> str:
            """Convert one piece of a string. Plain text that could be read as Jinja gets a variable of its own."""
            if self._is_secret(text):
                return extractor.reference((path[0], self._placeholders[text]) if is_partial else path, text)
            if FILES in text or (is_partial and not re.search("[{}]", text)):
                return text.replace(FILES, "{{ lookup('env', 'TROUPE_FILES') }}")
            key = f"credential_{prefix}_{slug(self._out.detector.mask(' '.join(path)), 120).replace('-', '_')}"
            while plain_values.setdefault(key, text) != text:
                key += "_"
            return f"{{{{ {key} }}}}"

        for name, one in templates.items():
            if name not in flat and (self._keeps_empty or one is None or name in rendered):
                self._inputs.variables[name] = map_strings(one, partial(convert_string, (str(name),)))
        self._store("varsFrom", "vars", flat | plain_values)
        self._inputs.add(extractor.finish())
