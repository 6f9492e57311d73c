"""Replay captured events, chat exports and logs through the real adapters, offline."""

from channels_demo.replay.changes import CHANGE_COLUMNS, Change, diff
from channels_demo.replay.files import RecordingError
from channels_demo.replay.opening import open_recording
from channels_demo.replay.readers.base import Participant
from channels_demo.replay.recording import Recording
from channels_demo.replay.rows import COLUMNS, Row, csv_writer
from channels_demo.replay.runner import Replay, replay
from channels_demo.replay.sample import generate_workspace
from channels_demo.replay.summary import Summary

__all__ = [
    "CHANGE_COLUMNS",
    "COLUMNS",
    "Change",
    "Participant",
    "Recording",
    "RecordingError",
    "Replay",
    "Row",
    "Summary",
    "csv_writer",
    "diff",
    "generate_workspace",
    "open_recording",
    "replay",
]
