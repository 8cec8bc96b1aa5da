"""Messages are written for Python. This spells their options as flags."""

import re

_OPTIONS = "sheet|header|names|skip|separator|decimal|encoding|blanks|labels|file_column|method|search"
_OPTIONS += "|restrictions|layout|keep"
_OPTION = re.compile(
    rf"""(?<!Python's )\b({_OPTIONS}|categories|weights|by|seed|cv)=("[^"\n]*"|'[^'\n]*'|\[[^\]\n]*\]|\w+)"""
)
_PHRASES = {
    "--search False": "--search off",
    "lk.compare": "the comparison",
    "robust_se.": "--robust.",
    "use the profile interval": "use --intervals profile",
    "more, in .table": "more, which --table FILE writes",
    "The table's status and note say": "In --table FILE, status and note say",
}


def _flag(match: re.Match[str]) -> str:
    name, value = match.groups()
    if value.startswith("["):
        value = re.sub(r"""[][\s"']""", "", value).replace("…", "A,B,…")
    elif re.fullmatch(r"""["']\w+["']""", value):
        value = value[1:-1]
    # Several calls have a method, and --method is only the fit's.
    if name == "method" and value not in ("mle", "lse"):
        return f"--intervals {value}" if value in ("wald", "profile") else f"Python's {match[0]}"
    return f"--{name.replace('_', '-')} {value}"


def in_flags(message: str) -> str:
    """Lines that quote the user's model stay as they are."""
    lines = [line if line.startswith(("    ", "Model  ")) else _OPTION.sub(_flag, line) for line in message.split("\n")]
    text = "\n".join(lines)
    text = re.sub(r'\bat=\{"(\w+)": (\w+)\}', r"--at \1=\2", text)
    text = re.sub(r'truth=\{"([^"]+)": \(([\d.]+), ([\d.]+)\)\}', r"--truth \1=\2:\3", text)
    text = re.sub(r'criterion="(\w+)"( or )?(?:"(\w+)")?', r"--criterion \1\2\3", text)
    for python, shell in _PHRASES.items():
        # A summary's lines are already wrapped, perhaps within the phrase.
        text = re.sub(r"\s+".join(map(re.escape, python.split())), shell, text)
    return text
