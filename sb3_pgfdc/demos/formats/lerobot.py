"""LeRobot datasets. Version 2 has one Parquet file and one video per episode; version 3 packs several episodes into each."""

import io
import json
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sb3_pgfdc.common.spaces import get_leaf_spaces
from sb3_pgfdc.demos.episode import Episode
from sb3_pgfdc.demos.formats import names
from sb3_pgfdc.demos.formats.columns import find_action_name
from sb3_pgfdc.demos.formats.libraries import convert_arrow_array, import_optional
from sb3_pgfdc.demos.formats.names import ColumnSelection
from sb3_pgfdc.demos.formats.table import read_table
from sb3_pgfdc.demos.limits import MAX_BYTES, check_size

INFO_FILE = "meta/info.json"
IMAGE_DTYPES = ("image", "video")
OBS_PREFIX = "observation."
DEFAULT_VIDEO_PATHS = {
    2: "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    3: "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
}


def _list_parquet_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.rglob("*.parquet") if not path.name.startswith("."))


def _count_image_bytes(features: dict[str, Any], feature_names: Sequence[str], step_count: int) -> int:
    image_features = [features[name] for name in feature_names if features[name]["dtype"] in IMAGE_DTYPES]
    return step_count * sum(math.prod(feature.get("shape", ())) for feature in image_features)


def _select_observations(directory: Path, features: dict[str, Any], selection: ColumnSelection, step_count: int) -> list[str]:
    """Return the names of the features that form the observation."""
    if selection.obs_keys:
        candidates = {name.removeprefix(OBS_PREFIX): name for name in features}
        return [candidates[key] for key in names.expand_keys(candidates, selection.obs_keys)]
    images = [name for name, feature in features.items() if feature["dtype"] in IMAGE_DTYPES]
    states = [name for name in features if (name.startswith(OBS_PREFIX) or name == "state") and name not in images]
    if not states and not images:
        raise ValueError(f"it has no observation features. Choose them (--obs-keys) from {list(features)}.")
    if not states:
        return images
    space = selection.observation_space
    if space is not None and all(len(leaf.shape or ()) < 2 for leaf in get_leaf_spaces(space)):
        return states
    if not (directory / "videos").is_dir():  # LeRobot can download a dataset without its videos.
        images = [name for name in images if features[name]["dtype"] != "video"]
    if _count_image_bytes(features, images, step_count) > MAX_BYTES:
        warnings.warn(
            f"{directory}: its images {images} exceed the size limit, so only {states} were read. To read an image, select "
            "it with --obs-keys.",
            stacklevel=1,
        )
        return states
    return states + images


def _read_chunks(parquet: Any, paths: Sequence[Path], name: str) -> Iterator[Any]:
    """Yield the Arrow arrays of one column. Reading column by column avoids an Arrow copy of the whole table."""
    for path in paths:
        yield from (chunk for chunk in parquet.read_table(path, columns=[name])[name].chunks if len(chunk))


def _decode_images(directory: Path, chunks: Iterator[Any]) -> np.ndarray:
    """Decode a column of Hugging Face's ``Image`` type, whose rows have the encoded bytes or a path."""
    from PIL import Image

    frames = []
    for chunk in chunks:
        for row in chunk.to_pylist():
            with Image.open(io.BytesIO(row["bytes"]) if row["bytes"] else directory / row["path"]) as image:
                frames.append(np.asarray(image))
            check_size(len(frames) * frames[0].nbytes)
    return np.stack(frames)


def _locate_video_frames(
    parquet: Any, directory: Path, info: dict[str, Any], name: str, lengths: dict[int, int]
) -> dict[Path, dict[int, int]]:
    """Map each video file of a feature to {index of a frame in the file: row of the table}."""
    metadata_paths = _list_parquet_files(directory / "meta/episodes")
    metadata_columns = ["episode_index", *(f"videos/{name}/{key}" for key in ("chunk_index", "file_index", "from_timestamp"))]
    locations = {
        row["episode_index"]: [row[column] for column in metadata_columns[1:]]
        for path in metadata_paths
        for row in parquet.read_table(path, columns=metadata_columns).to_pylist()
    }
    template = info.get("video_path") or DEFAULT_VIDEO_PATHS[3 if metadata_paths else 2]
    rows_by_path: dict[Path, dict[int, int]] = {}
    first_row = 0
    for episode_index, length in lengths.items():
        chunk_index, file_index, start_seconds = locations[episode_index] if metadata_paths else (0, 0, 0.0)
        path = directory / template.format(
            video_key=name,
            episode_index=episode_index,
            episode_chunk=episode_index // info.get("chunks_size", 1000),
            chunk_index=chunk_index,
            file_index=file_index,
        )
        first_frame = round(start_seconds * info["fps"])
        rows_by_path.setdefault(path, {}).update((first_frame + step, first_row + step) for step in range(length))
        first_row += length
    return rows_by_path


def _decode_videos(rows_by_path: dict[Path, dict[int, int]]) -> np.ndarray:
    """Decode the result of ``_locate_video_frames`` to RGB frames in the order of the rows."""
    import imageio_ffmpeg

    frames: dict[int, np.ndarray] = {}
    for path, rows in rows_by_path.items():
        if not path.is_file():
            raise ValueError(f"its video {path} is missing. Download the whole dataset, or omit that key from --obs-keys.")
        # A fixed container format keeps FFmpeg from treating the file as a playlist of other sources.
        reader = imageio_ffmpeg.read_frames(str(path.absolute()), input_params=["-f", "mp4"])
        with closing(reader):
            width, height = next(reader)["size"]
            check_size((len(frames) + len(rows)) * height * width * 3)
            for frame_index, data in zip(range(max(rows) + 1), reader, strict=False):
                if frame_index in rows:
                    frames[rows[frame_index]] = np.frombuffer(data, np.uint8).reshape(height, width, 3)
        if rows[max(rows)] not in frames:
            raise ValueError(f"its video {path} has fewer than the expected {max(rows) + 1} frames. Download it again.")
    return np.stack([frames[row] for row in range(len(frames))])


def _count_column_bytes(metadata: Any, column_names: Sequence[str]) -> int:
    """Compute the uncompressed size of numeric columns from the footer of a Parquet file."""
    chunks = [
        metadata.row_group(group).column(column)
        for group in range(metadata.num_row_groups)
        for column in range(metadata.num_columns)
    ]
    selected = [chunk for chunk in chunks if chunk.path_in_schema.partition(".list.")[0] in column_names]
    return sum(chunk.num_values * (8 if chunk.physical_type in ("DOUBLE", "INT64") else 4) for chunk in selected)


def read_lerobot_directory(directory: Path, selection: ColumnSelection) -> list[Episode]:
    """
    Read a dataset. Observation keys are the feature names without the prefix ``observation.``.

    :param directory: Directory that contains ``meta`` and ``data``
    :param selection: Which features to read. By default these are the states, and the images unless the target
        environment has none.
    """
    parquet = import_optional("pyarrow.parquet", directory)
    info = json.loads((directory / INFO_FILE).read_text(encoding="utf-8-sig"))
    if not info.get("features"):
        raise ValueError(f"its {INFO_FILE} lists no features. Convert the dataset to LeRobot's format version 2 or 3.")
    features = {name: feature for name, feature in info["features"].items() if feature["dtype"] != "string"}
    if not (paths := _list_parquet_files(directory / "data")):
        raise ValueError("it has no Parquet files under data/. Download the whole dataset.")
    footers = [parquet.read_metadata(path) for path in paths]
    step_count = sum(footer.num_rows for footer in footers)

    obs_names = _select_observations(directory, features, selection, step_count)
    # Feature name -> name in the table.
    table_names = {name: f"obs.{name.removeprefix(OBS_PREFIX)}" for name in obs_names}
    table_names[find_action_name(features, selection.action_key)] = "acts"
    table_names |= {name: name for name in features if names.normalize_name(name) in (*names.DONE, *names.SUCCESS, "reward")}
    column_bytes = sum(_count_column_bytes(footer, [*table_names, "episode_index", "frame_index"]) for footer in footers)
    check_size(column_bytes + _count_image_bytes(features, obs_names, step_count), step_count)

    def read_numeric_column(name: str) -> np.ndarray:
        return np.concatenate([convert_arrow_array(chunk, name) for chunk in _read_chunks(parquet, paths, name)])

    episode_indices, frame_indices = (read_numeric_column(name).ravel() for name in ("episode_index", "frame_index"))
    order = np.lexsort((frame_indices, episode_indices))
    if (is_gap := (np.diff(frame_indices[order]) != 1) & (np.diff(episode_indices[order]) == 0)).any():
        raise ValueError(
            f"frames of episode {episode_indices[order][is_gap.argmax()]} are missing or repeated. Download the dataset again."
        )
    unique_indices, lengths = np.unique(episode_indices, return_counts=True)

    table = {"lengths": lengths}
    for name, table_name in table_names.items():
        if features[name]["dtype"] == "video":
            episode_lengths = dict(zip(unique_indices.tolist(), lengths.tolist(), strict=True))
            table[table_name] = _decode_videos(_locate_video_frames(parquet, directory, info, name, episode_lengths))
        elif features[name]["dtype"] == "image":
            table[table_name] = _decode_images(directory, _read_chunks(parquet, paths, name))[order]
        else:
            table[table_name] = read_numeric_column(name)[order]
    episodes = read_table(table, str(directory), ColumnSelection())
    return [replace(episode, obs_keys=tuple(episode.obs)) for episode in episodes] if selection.obs_keys else episodes
