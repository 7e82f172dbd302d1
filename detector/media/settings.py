"""The limits on a post's content, and the hosts that may be fetched from although they aren't public."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from detector.settings import Section


def split_host(entry: str) -> tuple[str, int | None]:
    """`host` or `host:port` as a host in one canonical spelling, and the port if given. Raises ValueError."""
    bare_ipv6 = entry.count(":") > 1 and "[" not in entry
    parts = urlsplit(f"//[{entry}]" if bare_ipv6 else f"//{entry}")
    if not parts.hostname or any(mark in entry for mark in "/@*?#, "):
        raise ValueError("not a host")
    try:
        return str(ip_address(parts.hostname)), parts.port
    except ValueError:
        return parts.hostname.rstrip("."), parts.port


class MediaSettings(Section):
    allow_hosts: list[str] = Field(default_factory=list)
    """Hosts (`name`, `address` or `name:port`) that files may be fetched from although they aren't public."""
    max_bytes: int = Field(default=40_000_000, ge=1)
    """The largest image file, in bytes."""
    max_pixels: int = Field(default=70_000_000, ge=1, le=89_000_000)
    """The largest image or frame, as width times height."""
    max_images: int = Field(default=32, ge=1)
    """The most images and videos of one post, with those of its context, that are looked at."""
    max_frames: int = Field(default=32, ge=1, le=64)
    """The most pictures taken from one image: its frames, parts and close-ups. One that needs more is held."""
    max_scanned_frames: int = Field(default=2_000, ge=1)
    """The most frames of one animation that are decoded to choose from."""
    max_scanned_pixels: int = Field(default=400_000_000, ge=1)
    """The most pixels of one animation, over all its frames, that are decoded to choose from."""
    longest_side: int = Field(default=1_536, ge=64, le=8_192)
    """Larger pictures are scaled down to this many pixels on their longer side."""
    max_text_chars: int = Field(default=100_000, ge=1)
    """The longest text, in characters."""
    max_context: int = Field(default=8, ge=1)
    """The most entries of a post's `context` that are read."""
    max_context_chars: int = Field(default=10_000, ge=1)
    """The longest text of one entry of `context`, in characters."""
    fetch_deadline_s: float = Field(default=20.0, gt=0)
    """Seconds to fetch one image, with its look-ups, redirects and retries."""
    fetch_retries: int = Field(default=2, ge=0)
    """Further tries after a failed connection or a 408, 429 or 5xx answer."""
    fetch_concurrency: int = Field(default=16, ge=1)
    """The most files held at once, from request to decoding: of one host, and of those over 1 MiB from all."""
    decode_concurrency: int = Field(default=2, ge=1)
    """The most images decoded at once."""
    max_videos: int = Field(default=4, ge=0)
    """The most videos of one post that are looked at. With 0, every video is unseen."""
    max_video_bytes: int = Field(default=100_000_000, ge=1)
    """The largest video file, in bytes."""
    max_video_seconds: float = Field(default=180, gt=0, le=1_200)
    """The longest video."""
    max_video_pixels: int = Field(default=9_000_000, ge=1, le=89_000_000)
    """The largest frame of a video, as width times height."""
    max_video_frames: int = Field(default=64, ge=1, le=64)
    """The most pictures taken from one video. Moving footage takes one a second. One that needs more is held."""
    video_fetch_deadline_s: float = Field(default=60.0, gt=0)
    """Seconds to fetch one video, with its look-ups, redirects and retries."""
    video_cpu_seconds: int = Field(default=120, ge=1)
    """Processor time to decode one video, not counting its transcription."""
    video_concurrency: int = Field(default=2, ge=1)
    """The most videos decoded or transcribed at once. Four times as many may be downloaded."""
    speech_model: str = "openai/whisper-base"
    """A Whisper model's name or folder, loaded for the first video with sound. If empty, all sound is unseen."""
    ocr: bool = False
    """Whether the words in pictures are read, for retrieval and for the judge. It takes processor time."""

    @field_validator("allow_hosts")
    @classmethod
    def _are_hosts(cls, entries: list[str]) -> list[str]:
        for number, entry in enumerate(entries, 1):
            try:
                split_host(entry)
            except ValueError:
                raise ValueError(f"entry {number} must be `host` or `host:port`, with no scheme, path or `*`") from None
        return entries
