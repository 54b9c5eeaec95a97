"""Keep secrets out of the command line that a bundle stores, and keep what identifies the run.

Masking a masked command changes nothing, so a command is masked again whenever it is read.
"""

import hashlib
import os
import re
import shlex
from collections.abc import Mapping

from sidecar.core.bundle import launchers, masked_values, shell_scripts
from sidecar.core.bundle.launchers import Trail
from sidecar.core.bundle.masked_values import MASK, Variables
from sidecar.core.bundle.plain_words import Secrecy, secrecy

MASKED_CODE = r"\*\*\*([0-9a-f]{4})"  # Four digits tell two programs apart, and are too few to confirm a guess.
LIKELY_SECRET_FLAGS = ("-p", "-P", "-k", "-t")  # Many programs take a password, a key or a token with these.
# These programs take a password by an option that does not say so. It may be a number, or be joined to the option.
PASSWORD_FLAGS = {
    r"mysql\w*|mariadb[\w-]*|mongo\w*|cqlsh|7z[arz]?|(un)?rar": "-p",
    r"(redis|valkey)-(cli|benchmark)": "-a",
    r"ldap\w+": "-w",
    r"mosquitto_\w+|sqlcmd|bcp|(un)?zip|ipmitool": "-P",
}
USER_FLAGS = ("-u", "-U", "--user", "--login", "--proxy-user")  # These may take USER:PASSWORD.
ROS_PARAMETER = r"[\w./]+:="  # It follows -p, and has a name of its own to go by.
PRINTING = ("echo", "printf")  # A script pipes a password from these.
LONGEST_WORD = 20_000
DEEPEST_SCRIPT = 4


def masked(command: list[str], *environments: Mapping[str, str]) -> list[str]:
    """A secret becomes `***`, and a value that the shell took from a variable becomes `${NAME}` again."""
    words = _Command(command, Variables(entry for each in environments for entry in each.items()), 0).masked()
    return [word.encode(errors="backslashreplace").decode() for word in words]


def masked_image(image: str) -> str:
    """Apptainer takes a URL, which may hold a password."""
    return re.sub(r"(?<=://).*@(?!sha256:)", f"{MASK}@", image).partition("?")[0]


class _Command:
    def __init__(self, words: list[str], variables: Variables, depth: int) -> None:
        self._words = [word if len(word) <= LONGEST_WORD else MASK for word in words]
        self._variables, self._depth = variables, depth
        self._trail: Trail = launchers.follow(self._words)
        self._next_is: Secrecy = None  # The words so far say this of the next one.

    def masked(self) -> list[str]:
        return [self._word(at, word) for at, word in enumerate(self._words)]

    def _word(self, at: int, word: str) -> str:
        trail, expected = self._trail, self._next_is
        kind = trail.kind if at == trail.at else None
        self._next_is = None
        if kind == "script":
            return _script(word, self._variables, self._depth + 1)
        if kind == "code":
            return _code(word)
        is_first = at == 0 and self._depth == 0 and at not in trail.variables
        if at in trail.launchers or (kind == "program" and launchers.is_script(word)) or is_first:
            return _program(self._variables.restored(word, only_secrets=True))
        if kind == "module" and expected != "sure":
            return masked_values.path(self._variables.restored(word, only_secrets=True))
        if kind == "program" and trail.image is None and not expected and "/" not in word:
            # A job's or a project's name is often in a variable too, and the run's name must not depend on that.
            return masked_values.value(self._variables.restored(word, only_secrets=True))
        if at == trail.image and expected != "sure":
            return masked_image(self._variables.restored(word, only_secrets=True))
        if variable := self._variable_set_by(at, word):
            return variable + MASK
        word = self._variables.restored(word)
        if _is_flag(word, expected):
            return self._flag(at, word)
        if expected == "likely" and re.match(ROS_PARAMETER, word):
            return masked_values.value(word)
        if expected:
            word = masked_values.under(expected, word)
            self._next_is = "likely" if word == MASK or word.startswith("$") else None  # An option may take several.
            return word
        return self._operand(at, word)

    def _variable_set_by(self, at: int, word: str) -> str | None:
        """Give the word up to its value, if it sets a variable."""
        joined = "(--env=|-[dit]*e=?)" if self._is_launchers(at) else "(--env=)"
        prefix = "()" if at in self._trail.variables else joined
        found = re.match(rf"{prefix}([A-Za-z_][\w.-]*)=", word)
        return found[0] if found and masked_values.is_name(found[2]) else None

    def _is_launchers(self, at: int) -> bool:
        return self._trail.unknown_from is None or at < self._trail.unknown_from

    def _password_flags(self, at: int) -> list[str]:
        if self._is_launchers(at):
            return []
        program = os.path.basename(self._words[self._trail.at])
        return [flag for programs, flag in PASSWORD_FLAGS.items() if re.fullmatch(programs, program)]

    def _flag(self, at: int, word: str) -> str:
        if word[:2] in self._password_flags(at):
            self._next_is = None if word[2:] else "sure"
            return word[:2] + masked_values.under("sure", word[2:])
        name, sign, given = word.partition("=")
        if not name.startswith("--") and not re.fullmatch(r"-[a-z_-]*|-[a-zA-Z]{,3}", name):
            name, sign, given = word[:2], "", word[2:]  # A short option may hold its value, as in -n8.
        name_is = secrecy(name)
        if not masked_values.is_name(name):
            self._next_is = None if sign else name_is or "likely"
            return MASK
        if not self._is_launchers(at) and name[:2] in LIKELY_SECRET_FLAGS and len(name) == 2:
            name_is = "likely"
        if not sign and not given:
            self._next_is = name_is
        return name + sign + masked_values.under(name_is, _without_password(name, given))

    def _operand(self, at: int, word: str) -> str:
        if os.path.basename(self._words[self._trail.at]) in PRINTING and at > self._trail.at:
            return masked_values.under("sure", word)
        if re.fullmatch(r"[\w.-]+[:=]?", word) and secrecy(word) == "sure":  # This is such as `set api_key VALUE`.
            self._next_is = "sure"
            return word if masked_values.is_name(word.rstrip(":=")) and word.isalpha() else masked_values.value(word)
        if word == "login":
            self._next_is = "likely"
        if (header := re.match(r"([A-Za-z][A-Za-z-]*): ", word)) and masked_values.is_name(header[1]):
            return header[0] + MASK
        return masked_values.value(_without_password(self._words[at - 1], word))


def _is_flag(word: str, expected: Secrecy) -> bool:
    """A token may start with a dash too, so after a secret's name only a clear option counts as one."""
    if expected == "sure":
        return bool(re.fullmatch(r"(?s)-[a-zA-Z]|--|--[a-z][a-z0-9_.-]*(=.*)?", word))
    return bool(re.match(r"--|-[a-zA-Z]", word))


def _without_password(flag: str, word: str) -> str:
    is_login = flag in USER_FLAGS and ":" in word and not re.fullmatch(r"\d+:\d+", word)
    return f"{word.partition(':')[0]}:{MASK}" if is_login else word


def _program(word: str) -> str:
    """A program keeps its own name, however odd that is."""
    folder, slash, name = word.rpartition("/")
    if "://" in word or (re.search(r"[\s=]", name) and not launchers.is_script(name)):
        return masked_values.value(word)
    return (masked_values.value(folder) if folder else "") + slash + name


def _code(code: str) -> str:
    if re.fullmatch(MASKED_CODE, code.removeprefix("-c")):
        return code
    return "-c" * code.startswith("-") + MASK + hashlib.sha256(code.encode(errors="replace")).hexdigest()[:4]


def _script(script: str, variables: Variables, depth: int) -> str:
    if depth > DEEPEST_SCRIPT:
        return MASK
    spelled = []
    for command in shell_scripts.commands_in(variables.with_several_words().restored(script)):
        words = iter(_Command(shell_scripts.words_of(command), variables, depth).masked())
        for token in command:
            if token.kind == "word":
                spelled.append(_respelled(token, next(words)))
            elif token.kind == "file":
                spelled.append(_respelled(token, masked_values.value(variables.restored(token.unquoted))))
            elif token.kind == "opaque":
                spelled.append("#" * token.text.startswith("#") + MASK)
            else:
                spelled.append(token.text)
    return "".join(spelled)


def _respelled(token: shell_scripts.Token, word: str) -> str:
    if word == token.unquoted:
        return token.text
    return shlex.quote(word) if re.search(r"""[\s;&|()<>`'"\\]""", word) else word
