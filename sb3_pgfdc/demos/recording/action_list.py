"""Parses a list of actions from the command line or from a text file, such as a spreadsheet's CSV export."""

import math
import os
import re
from pathlib import Path

import gymnasium as gym
import numpy as np

NUMBER_PATTERN = re.compile(r"[^\s,;\[\]()]+")
INNERMOST_BRACKETS_PATTERN = re.compile(r"[\[(]([^\[\]()]*)[\])]")
EMPTY_CELL_PATTERN = re.compile(r"(^|[,;\[(])\s*[,;].*\d")
# A CSV file with one column writes an empty cell as a pair of quotes.
QUOTED_EMPTY_CELL_PATTERN = re.compile(r'^""\s*$(?=[^\d]*\d)', re.MULTILINE)
PARENTHESIZED_NUMBER_PATTERN = re.compile(r"\([\d.]+\)")
DECIMAL_COMMA_PATTERN = re.compile(r"-?\d+(,\d+)?")


def _check_spreadsheet_notation(text: str) -> None:
    """Reject quoted empty cells and accounting negatives, which would be lost with their quotes and parentheses."""
    if match := QUOTED_EMPTY_CELL_PATTERN.search(text):
        line_number = text.count("\n", 0, match.start()) + 1
        raise ValueError(f"Line {line_number} of --actions has an empty cell. Fill it in, or remove the line.")
    has_bare_numbers = re.search(r"\d", INNERMOST_BRACKETS_PATTERN.sub("", text))
    if has_bare_numbers and (match := PARENTHESIZED_NUMBER_PATTERN.search(text)):
        raise ValueError(f"{match[0]} in --actions may be a negative number. Remove the parentheses, and add any minus sign.")


def _check_separators(lines: list[str], space: gym.Space) -> None:
    """Reject empty cells and decimal commas, which would shift values to other actions."""
    for line_number, line in enumerate(lines, 1):
        if EMPTY_CELL_PATTERN.search(line):
            raise ValueError(f"Line {line_number} of --actions has an empty cell. Fill it in, or remove its separator.")
    action_size = math.prod(space.shape or ())
    cell_rows = [re.split("[,;]", line.strip()) for line in lines if re.search(r"\d", line)]
    if len(cell_rows) > 1 and all(len(cells) == action_size and not cells[-1] for cells in cell_rows):
        raise ValueError("The last column of --actions is empty. Fill it in, or remove its separators.")
    word_rows = [words for line in lines if (words := re.findall(r"[^\s;]+", line))]
    is_one_action_per_line = isinstance(space, gym.spaces.Box) and all(len(words) == action_size for words in word_rows)
    has_comma = any("," in line for line in lines)
    if is_one_action_per_line and has_comma and all(DECIMAL_COMMA_PATTERN.fullmatch(w) for words in word_rows for w in words):
        raise ValueError("The commas in --actions may be decimal commas. Write 0.5 for 0,5, with spaces between numbers.")


def _split_rows(text: str) -> list[list[str]]:
    """Group the numbers by innermost brackets, else by lines, else by the outer of two kinds of separator."""
    groups = INNERMOST_BRACKETS_PATTERN.findall(text)
    if sum(len(NUMBER_PATTERN.findall(group)) for group in groups) != len(NUMBER_PATTERN.findall(text)):
        groups = text.strip().splitlines()
        if len(groups) == 1:
            groups = re.split(r"(?<=[\d.])\s+(?=[-+.\d])" if "," in text and ";" not in text else ";", text)
            if all(len(NUMBER_PATTERN.findall(group)) <= 1 for group in groups):
                groups = [text]
    return [row for group in groups if (row := NUMBER_PATTERN.findall(group))]


def _check_rows(rows: list[list[str]], space: gym.Space) -> None:
    """Reject a table whose rows are not actions. A single row is a flat list of any number of actions."""
    if len(rows) < 2:
        return
    shape = space.shape or (1,)
    action_size, widths = math.prod(shape), {len(row) for row in rows}
    first_column = [float(row[0]) for row in rows]
    has_index = first_column[0] in (0, 1) and bool((np.diff(first_column) == 1).all())
    # Discrete actions may be typed as lines of any length. Lines of equal length are a table with extra columns.
    is_wrapped_list = isinstance(space, gym.spaces.Discrete) and len(widths) > 1 and not (has_index and len(rows) > 2)
    if widths not in ({action_size}, {shape[-1]}) and not is_wrapped_list:
        row_number, row = next((number, row) for number, row in enumerate(rows, 1) if len(row) != action_size)
        hint = "Remove the index column." if has_index and len(row) > action_size else "Write one action per row."
        raise ValueError(
            f"Row {row_number} of --actions has {len(row)} value(s), and an action of {space} has {action_size}. {hint}"
        )
    has_default_header = action_size > 1 and rows[0] == [str(index) for index in range(action_size)]
    if has_default_header and all("." in value for row in rows[1:] for value in row):
        raise ValueError(
            f"The first row of --actions, {','.join(rows[0])}, may be a header. Remove it, or write it with decimal points."
        )


def read_actions(text: str, space: gym.Space) -> np.ndarray:
    """
    Parse actions.

    :param text: Numbers, or the path of a text file that contains them: a flat list, or one action per row
    :param space: Action space
    :return: Array of shape ``(n_actions, *space.shape)``
    """
    if os.path.isfile(os.path.expanduser(text)):
        content = Path(text).expanduser().read_bytes()
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    _check_spreadsheet_notation(text)
    text = text.replace('"', "")
    _check_separators(text.splitlines(), space)
    try:
        values = [float(word) for word in NUMBER_PATTERN.findall(text)]
    except ValueError as error:
        raise ValueError(f"--actions is neither a file nor a list of numbers such as 0 2 2 1 ({error}).") from error
    _check_rows(_split_rows(text), space)
    if len(values) % (action_size := math.prod(space.shape or ())):
        raise ValueError(f"--actions has {len(values)} values, which is not a multiple of the {action_size} of {space}.")
    return np.reshape(values, (-1, *(space.shape or ())))
