"""Wires a credential into a Job as its type's injectors say.

Only the secret parts go into a Secret, because the output masks all that a Secret holds.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from jinja2 import TemplateSyntaxError, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from troupe_cli.awx.documents import each_text
from troupe_cli.awx.items import Fields, Item
from troupe_cli.awx.outcome import Outcome, slug, to_fill
from troupe_cli.awx.resolving import names_in
from troupe_cli.awx.wiring import Mover, Wiring, files_path
from troupe_core import FILL_IN
from troupe_core.values.file_references import reference_to

# With Jinja's own defaults, as in AWX, and not with Ansible's.
SANDBOX = ImmutableSandboxedEnvironment()
PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
FILES = "$(TROUPE_FILES)"
EXPRESSION = re.compile(r"(\{\{-?)(.*?)(-?\}\})", re.DOTALL)
CHANGING = nodes.Filter, nodes.FilterBlock, nodes.Getattr, nodes.Getitem, nodes.Call, nodes.Assign, nodes.For, nodes.Mod


class Injection:
    def __init__(self, out: Outcome, credential: Item, namespace: str, values: Fields, *, keeps_empty: bool) -> None:
        self._out, self._credential, self._namespace, self._values = out, credential, namespace, dict(values)
        self._keeps_empty, self._wiring = keeps_empty, Wiring()
        self._paths: Any = {}
        self._marks = {str(value): name for name, value in values.items() if FILL_IN in str(value)}
        """Each text that the user must replace with a secret, and a name for it."""
        self._parts: dict[str, str] = {}
        """The secrets that stand within a file or a variable of the environment."""

    def wire(self, injectors: Fields) -> Wiring:
        if not all(isinstance(injectors.get(part) or {}, dict) for part in ("file", "env", "extra_vars")):
            self._credential.fault("its type's injectors are not mappings")
            return self._wiring
        self._files(injectors.get("file") or {})
        self._environment(injectors.get("env") or {})
        self._variables(injectors.get("extra_vars") or {})
        self._refer("filesFrom", "fields", self._parts)
        return self._wiring

    def _changes_secret(self, template: str) -> bool:
        """Whether the template does more with a secret than print it."""
        secrets = {name for name, value in self._values.items() if str(value) in self._marks}
        return any(
            name.name in secrets
            for node in SANDBOX.parse(template).find_all(CHANGING)
            if not (isinstance(node, nodes.Filter) and node.name in ("d", "default"))
            for name in node.find_all(nodes.Name)
        )

    def _rendered(self, name: str, template: object) -> str:
        """An expression that changes a secret becomes a mark of its own, since the user must do that to the value."""

        def marked(found: re.Match[str]) -> str:
            try:
                if not self._changes_secret(found[0]):
                    return found[0]
            except TemplateSyntaxError:  # The braces are within a text or a raw block.
                return found[0]
            mark = to_fill(f"what this gives: {found[0]}")
            self._values[variable := f"mark_{len(self._values)}"] = mark
            self._marks.setdefault(mark, found[2])
            return f"{found[1]} {variable} {found[3]}"

        template = str(template)
        try:
            used = names_in(template)
            files = {"filename": self._paths}
            if self._changes_secret(simplified := EXPRESSION.sub(marked, template)):
                return to_fill(f"what this gives: {template}")
            values = dict.fromkeys(used, "") | self._values | {"tower": files, "awx": files}
            text = SANDBOX.from_string(simplified).render(values)
        except Exception:  # An expression can raise anything.
            return to_fill(f"what this gives: {template}")
        return to_fill(name) if not used and self._out.hider.is_secret(name, text) else text

    def _is_secret(self, text: str) -> bool:
        return FILL_IN in text or self._out.hider.scrubbed(text) != text

    def _pieces(self, text: str) -> list[str]:
        """The marks, and the texts between them. A text whose secrets cannot be taken out stays in one piece."""
        marks = "|".join(map(re.escape, sorted(self._marks, key=len, reverse=True)))
        pieces = [piece for piece in re.split(f"({marks})", text) if piece] if marks else [text]
        return [text] if any(self._is_secret(one) for one in pieces if one not in self._marks) else pieces or [text]

    def _with_file_references(self, text: str) -> str:
        def reference(mark: str) -> str:
            key = slug(self._out.hider.scrubbed(self._marks[mark]))
            while self._parts.setdefault(key, mark) != mark:
                key += "-"
            return reference_to(self._out.secret_name(self._namespace, self._credential, "fields"), key)

        pieces = self._pieces(text)
        return "".join(reference(one) if one in self._marks else one for one in pieces) if pieces[1:] else text

    def _refer(self, field: str, part: str, data: dict[str, str]) -> dict[str, str]:
        """Returns, for each key, the name of the object that has it."""
        places: dict[str, str] = {}
        if hidden := {key: value for key, value in data.items() if self._is_secret(value)}:
            reference = self._out.add_secret(self._namespace, self._credential, part, hidden)
            self._wiring.references.append((field, {"secretRef": reference}))
            places |= dict.fromkeys(hidden, reference["name"])
        if shown := {key: value for key, value in data.items() if key not in hidden}:
            # Files of a Secret and a ConfigMap with one name would share a folder.
            reference = self._out.add_config_map(self._namespace, self._credential, f"plain {part}", shown)
            self._wiring.references.append((field, {"configMapRef": reference}))
            places |= dict.fromkeys(shown, reference["name"])
        return places

    def _each(self, templates: Fields, change: Callable[[str], str] = str) -> dict[str, str]:
        texts = {str(name): self._rendered(str(name), template) for name, template in templates.items()}
        return {name: change(text) for name, text in texts.items() if text or self._keeps_empty}

    def _files(self, templates: Fields) -> None:
        if any(re.search(r"\b(tower|awx)\.filename", str(text)) for text in templates.values()):
            self._credential.fault("one of its files names another, whose path differs for each run")
        named = {str(name).removeprefix("template."): text for name, text in templates.items()}
        files = self._each(named, self._with_file_references)
        self._paths = {key: files_path(name, key) for key, name in self._refer("filesFrom", "files", files).items()}
        self._paths = self._paths.get("template", self._paths)

    def _environment(self, templates: Fields) -> None:
        env = self._each(templates, self._with_file_references)
        # Only the Job's own `env` can name a file.
        self._wiring.env = {name: text for name, text in env.items() if "$(TROUPE_FILE" in text}
        self._wiring.env_owners = dict.fromkeys(env, self._credential)
        if any(FILL_IN in text for text in self._wiring.env.values()):
            self._credential.fault("one variable of its environment holds both a secret and the path of a file")
        self._refer("envFrom", "env", {name: text for name, text in env.items() if name not in self._wiring.env})

    def _variables(self, templates: Fields) -> None:
        self._wiring.injected = {*templates}
        plain = {
            name: one for name, one in templates.items() if isinstance(one, str) and PLAIN_NAME.fullmatch(str(name))
        }
        rendered = self._each(plain)
        flat = {name: text for name, text in rendered.items() if FILES not in text and not self._pieces(text)[1:]}
        mover, shown = Mover(self._out, self._credential, self._namespace), dict[str, str]()
        prefix = self._out.secret_name(self._namespace, self._credential, "").replace("-", "_")

        def leaf(path: tuple[str, ...], template: str) -> str:
            pieces = self._pieces(self._rendered(path[0], template))
            return "".join(
                piece_of((*path, *sorted(names_in(template) & self._values.keys())), one, len(pieces) > 1)
                for one in pieces
            )

        def piece_of(path: tuple[str, ...], text: str, is_among_others: bool) -> str:
            if self._is_secret(text):
                return mover.reference((path[0], self._marks[text]) if is_among_others else path, text)
            if FILES in text or (is_among_others and not re.search("[{}]", text)):
                return text.replace(FILES, "{{ lookup('env', 'TROUPE_FILES') }}")
            key = f"credential_{prefix}_{slug(self._out.hider.scrubbed(' '.join(path)), 120).replace('-', '_')}"
            while shown.setdefault(key, text) != text:
                key += "_"
            return f"{{{{ {key} }}}}"

        for name, one in templates.items():
            if name not in flat and (self._keeps_empty or one is None or name in rendered):
                self._wiring.variables[name] = each_text(one, partial(leaf, (str(name),)))
        self._refer("varsFrom", "vars", flat | shown)
        self._wiring.add(mover.wiring())
