"""Extract crops of tracked vehicles from the videos of PREVENTION (Izquierdo et al., 2019)."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import av
from PIL import Image

from vmmr.core.errors import VmmrError
from vmmr.core.utils.console import iterate_with_progress, log_warning
from vmmr.data.boxes import Box, InvalidBoxError

# Camera 1 faces forwards, so it sees the rear of other vehicles. Camera 2 faces backwards.
CAMERA_VIEWS = {"1": "rear", "2": "front"}
MAX_SEARCH_DEPTH = 4
DETECTION_FIELD_COUNT = 7  # the fields after these describe a contour
FRAME_MARGIN_PIXELS = 2  # a box closer to the frame's edge shows a truncated vehicle
MIN_AREA_FRACTION = 0.5  # crops come from boxes with at least this much of a track's largest area


@dataclass(frozen=True)
class DriveCamera:
    """The recording of one camera during one drive."""

    drive: str
    number: str  # a key of `CAMERA_VIEWS`
    video_file: Path
    detections_file: Path


@dataclass(frozen=True, slots=True)
class Detection:
    """One box of a tracked object."""

    frame: int  # zero-based
    track: int
    category: str
    box: Box


def find_cameras(directories: list[Path]) -> list[DriveCamera]:
    """Return each camera in or below `directories` that has a video and tracked detections.

    Raises VmmrError if a directory has no video, if two drives have the same name, or if no video
    has detections.
    """
    cameras: dict[tuple[str, str], DriveCamera] = {}
    for directory in directories:
        for video_file in _find_videos(directory):
            number = video_file.stem[-1]
            drive_directory = video_file.parent
            detections_file = (
                drive_directory / f"processed_data/detection_camera{number}/detections_tracked.txt"
            )
            if not detections_file.is_file():
                log_warning(f"Skipped {video_file}: {detections_file} is missing.")
                continue
            resolved = drive_directory.resolve()
            drive = re.sub(r"\W+", "-", f"{resolved.parent.name}-{resolved.name}")
            camera = cameras.setdefault(
                (drive, number), DriveCamera(drive, number, video_file, detections_file)
            )
            if not camera.video_file.samefile(video_file):
                raise VmmrError(
                    f"{video_file} and {camera.video_file} have the same drive name, '{drive}'. "
                    "Rename one of their directories."
                )
    if not cameras:
        raise VmmrError(
            "No video has a detections_tracked.txt. Extract the processed_data of each drive."
        )
    return list(cameras.values())


def extract_crops(
    camera: DriveCamera, crops_per_track: int, min_size: int, categories: Collection[str]
) -> Iterator[tuple[Detection, Image.Image]]:
    """Yield up to `crops_per_track` detections of each track with their crops, in frame order.

    Only boxes of at least `min_size` pixels on each side are used, and only those of `categories`
    unless it is empty. Raises VmmrError if the video is unreadable or ends before a selected frame.
    """
    try:
        with av.open(str(camera.video_file), format="mp4") as container:
            stream = container.streams.video[0]
            stream.codec_context.thread_type = "AUTO"
            frame_size = (stream.codec_context.width, stream.codec_context.height)
            pending_by_frame = defaultdict(list)
            for track in _read_tracks(camera.detections_file, frame_size, min_size, categories):
                for detection in _select_detections(track, frame_size[0], crops_per_track):
                    pending_by_frame[detection.frame].append(detection)
            frames = iterate_with_progress(
                container.decode(stream), f"Extracting crops from {camera.drive}", stream.frames
            )
            frame_count = 0
            for frame_count, frame in enumerate(frames, start=1):
                if detections := pending_by_frame.pop(frame_count - 1, None):
                    image = frame.to_image()
                    for detection in detections:
                        yield detection, image.crop(detection.box)
                if not pending_by_frame:
                    return
    except (av.FFmpegError, IndexError) as error:
        raise VmmrError(f"Cannot read {camera.video_file} ({error}). Download it again.") from None
    raise VmmrError(
        f"{camera.detections_file} refers to frame {max(pending_by_frame, default=0)}, but "
        f"{camera.video_file} has only {frame_count} frames. The video is truncated, or belongs to "
        "another drive."
    )


def _find_videos(directory: Path) -> list[Path]:
    video_files = [
        video_file.absolute()
        for depth in range(MAX_SEARCH_DEPTH)
        for video_file in directory.glob("*/" * depth + "video_camera[12].mp4")
    ]
    if not video_files:
        raise VmmrError(
            f"{directory} contains no video_camera1.mp4 or video_camera2.mp4. Pass the directory "
            "of a drive, or a directory of drives."
        )
    return sorted(video_files)


def _read_tracks(
    detections_file: Path, frame_size: tuple[int, int], min_size: int, categories: Collection[str]
) -> list[list[Detection]]:
    """Return the usable detections of each track, with their boxes clipped to the frame."""
    tracks = defaultdict(list)
    box_errors = []
    for line_number, detection in _read_detections(detections_file):
        if categories and detection.category not in categories:
            continue
        if detection.box.shortest_side < min_size:
            continue
        try:
            box = detection.box.clip_to_image(*frame_size)
        except InvalidBoxError as error:
            box_errors.append(f"line {line_number}: {error}")
        else:
            tracks[detection.track].append(replace(detection, box=box))
    if box_errors:
        log_warning(
            f"Skipped {len(box_errors)} invalid boxes in {detections_file}. "
            f"The first is on {box_errors[0]}."
        )
    return list(tracks.values())


def _read_detections(detections_file: Path) -> Iterator[tuple[int, Detection]]:
    """Yield the line number and the detection of each non-empty line."""
    with detections_file.open(encoding="utf-8-sig", errors="replace") as lines:
        for line_number, line in enumerate(lines, start=1):
            fields = line.replace(",", " ").split(maxsplit=DETECTION_FIELD_COUNT)
            fields = fields[:DETECTION_FIELD_COUNT]
            if not fields:
                continue
            try:
                frame, track, category, left, top, right, bottom = fields
                box = Box.from_floats(float(left), float(top), float(right), float(bottom))
                # The dataset's public readers treat a negative id as the same track.
                detection = Detection(int(frame), abs(int(track)), category, box)
            except ValueError, OverflowError:
                raise VmmrError(
                    f"{detections_file}, line {line_number} is invalid: '{' '.join(fields)}'. "
                    "Each line must start with: frame id category x0 y0 x1 y1."
                ) from None
            yield line_number, detection


def _select_detections(track: list[Detection], frame_width: int, count: int) -> list[Detection]:
    """Select up to `count` large detections of `track`, evenly spaced among their frames.

    Boxes at the left, top or right edge of the frame are used only if there are no others.
    """
    untruncated = [
        detection
        for detection in track
        if min(detection.box.left, detection.box.top, frame_width - detection.box.right)
        >= FRAME_MARGIN_PIXELS
    ]
    candidates = untruncated or track
    largest = max(candidates, key=lambda detection: detection.box.area)
    if count == 1:
        return [largest]
    min_area = MIN_AREA_FRACTION * largest.box.area
    large_by_frame = {
        detection.frame: detection for detection in candidates if detection.box.area >= min_area
    }
    frames = sorted(large_by_frame)
    indices = {round(step * (len(frames) - 1) / (count - 1)) for step in range(count)}
    return [large_by_frame[frames[index]] for index in sorted(indices)]
