"""How every benchmark reports: a Markdown table."""


def print_table(header, rows):
    for row in [header, ["---"] + ["---:"] * (len(header) - 1), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
