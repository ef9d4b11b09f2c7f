"""Timestamped frames from cameras, videos and image folders."""

import os

# OpenCV and FFmpeg write straight to the terminal, stream addresses and their passwords included.
# Both read these once, so they are set before either is used; a user who wants the noise sets them.
os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
