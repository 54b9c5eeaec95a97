"""Tell the names that announce a secret, and the words that a person could have made up from those drawn by chance."""

import re
from typing import Literal

# After a `sure` name everything is masked. After a `likely` one, such as --token-file, numbers and paths stay.
Secrecy = Literal["sure", "likely"] | None
SECRET_ENDING = r"token|secret|passw(or)?d|passphrase|passcode|credentials?|authorization|signature|cookie|webhook"
SECRET_ENDING += r"|(api|access|secret|private|license|account|auth|app|master)keys|key|pwd"
SECRET_ENDING += r"|(?<!by)(?<!com)(?<!low)(?<!high)(?<!band)(?<!multi)pass"
SECRET_WORDS = {"pw", "auth", "bearer", "cred", "creds", "sig", "jwt", "pat", "dsn", "otp", "sas"}
SECRET_WORDS |= {"psw", "pswd", "passw", "pword", "psk", "pincode", "passin", "passout"}
# These mean a secret wherever they stand in a name, as in DB_PASSWORD_PROD, unless its last word only leads to one.
UNMISTAKABLE = r"(passw(or)?d|passphrase|secret)s?$"
LEADING_WORDS = {"file", "path", "dir", "env", "var", "name", "stdin", "prompt", "length", "len", "size"}
COUNTING_WORDS = {"max", "min", "num", "n", "per"}
ISSUED = r"(?i)secret|passw|\bhf_[a-z0-9]{10}|\b(sk|xox[a-z]|glpat|nvapi)-|\bgh[pousr]_|\bgithub_pat_"
NUMBER = r"[-+]?(\d{1,10}(\.\d{0,17})?|\.\d{1,17})([eE][-+]?\d{1,3})?"
BOOLEANS = ("true", "false", "yes", "no", "on", "off", "none", "null")
RUN = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+"  # ResNet50 has the runs Res, Net and 50.

TOO_SHORT_TO_JUDGE = 7  # Names such as w8a8, 8x7B and trtllm look like chance, and no token is this short.
LONGEST_RUN, LONGEST_PIECE, LONGEST_NAME = 15, 24, 80
LONGEST_WITHOUT_A_WORD = 15
# In random letters and digits the case or the kind changes about every second character.
LEAST_MEAN_RUN, LEAST_SHARE_IN_WORDS, MOST_NUMBERS = 2.5, 0.7, 2
# From this length on a piece may be a token, so it must look more like words.
LONG_PIECE, LEAST_MEAN_RUN_IF_LONG = 12, 3
LONGEST_ACRONYM = 4


def secrecy(name: str) -> Secrecy:
    """Judge the name of an option, a variable, a header or a key of JSON."""
    words = [run.lower() for run in re.findall(RUN, name) if not run.isdigit()]
    if not words:
        return None
    is_count = not COUNTING_WORDS.isdisjoint(words)
    if (_is_secret_word(words[-1]) or words[-1] == "pin") and not is_count:
        return "sure"
    if any(re.search(UNMISTAKABLE, word) for word in words) and words[-1] not in LEADING_WORDS and not is_count:
        return "sure"
    return "likely" if any(_is_secret_word(word) or _is_secret_word(word.removesuffix("s")) for word in words) else None


def _is_secret_word(word: str) -> bool:
    return word in SECRET_WORDS or bool(re.search(f"({SECRET_ENDING})$", word))


def is_scalar(text: str) -> bool:
    return text.lower() in BOOLEANS or bool(re.fullmatch(NUMBER, text))


def is_plain(text: str) -> bool:
    """Say whether a value, or one part of a path, is made of words and numbers."""
    return is_scalar(text) or (is_readable(text) and not re.search(ISSUED, text))


def is_readable(text: str) -> bool:
    if len(text) > LONGEST_NAME or not re.fullmatch(r"[A-Za-z0-9_.+~-]*", text):
        return False
    has_word = any(map(_is_word, re.findall(RUN, text)))
    is_date = re.fullmatch(r"20\d\d-?\d\d-?\d\d[-_T][-_\d]{4,8}", text)
    if len(text) > LONGEST_WITHOUT_A_WORD and not has_word and not is_date:
        return False
    return bool(is_date) or all(map(_is_readable_piece, re.split(r"[_.+~-]", text)))


def _is_readable_piece(piece: str) -> bool:
    if len(piece) <= TOO_SHORT_TO_JUDGE or re.fullmatch(r"\d{1,10}|\d{1,5}(x\d{1,5})+", piece):
        return True
    runs = re.findall(RUN, piece)
    letters = [run for run in runs if not run.isdigit()]
    if len(piece) >= LONG_PIECE:
        has_long_capitals = any(run.isupper() and len(run) > LONGEST_ACRONYM for run in letters)
        has_digit_in_a_word = re.search(r"\d[a-z]", piece)
        if has_long_capitals or has_digit_in_a_word or len(piece) / len(runs) < LEAST_MEAN_RUN_IF_LONG:
            return False
    in_words = sum(len(run) for run in letters if _is_word(run) or (run.isupper() and 1 < len(run) <= LONGEST_ACRONYM))
    return (
        len(piece) <= LONGEST_PIECE
        and len(piece) / len(runs) >= LEAST_MEAN_RUN
        and len(runs) - len(letters) <= MOST_NUMBERS
        and any(map(_is_word, letters))
        and in_words >= LEAST_SHARE_IN_WORDS * sum(map(len, letters))
        and sum(map(len, letters)) >= len(piece) / 2
    )


def _is_word(run: str) -> bool:
    can_be_spoken = re.search("(?i)[aeiouy]", run) and not re.search("(?i)[^aeiouy]{6}", run)
    return 3 <= len(run) <= LONGEST_RUN and bool(can_be_spoken)
