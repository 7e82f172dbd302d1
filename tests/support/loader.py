"""A media loader with the real models, which load only when a file needs them."""

from detector.media.loader import MediaLoader
from detector.media.settings import MediaSettings
from detector.models.lettering import RapidOcrReader
from detector.models.speech import WhisperTranscriber


def new_loader(transcriber=None, resolver=None, **given):
    settings = MediaSettings(**given)
    return MediaLoader(settings, transcriber or WhisperTranscriber(settings.speech_model), RapidOcrReader(), resolver)
