"""The ways in which editors, Windows and git hand back a text that says the same."""

WAYS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no BOM": lambda text: text.encode("utf-16-be"),
    "trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
}


def with_conflict(text, line):
    """As git leaves it when both sides changed that line, counted from 1."""
    lines = text.split("\n")
    lines[line - 1] = f"<<<<<<< HEAD\n{lines[line - 1]}\n=======\n{lines[line - 1]}\n>>>>>>> theirs"
    return "\n".join(lines)
