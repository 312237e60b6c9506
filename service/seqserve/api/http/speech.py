"""`/v1/transcribe`."""

from seqserve.api.http.endpoint import Events, HttpExchange, Response, Route, to_json
from seqserve.api.http.native import events
from seqserve.contracts.speech import TranscribeReply, TranscribeRequest


async def transcribe(exchange: HttpExchange) -> Response | Events:
    """Write down the speech in a sound file of any length, or translate it into English, in timed segments."""
    request = await exchange.form(TranscribeRequest)
    if request.stream:
        return events(exchange, request)
    return Response(to_json(await exchange.run(exchange.inference.transcribe, request)))


ROUTES = [
    Route(
        "POST",
        "/v1/transcribe",
        transcribe,
        method="transcribe",
        request=TranscribeRequest,
        reply=TranscribeReply,
        limit=lambda settings: settings.max_audio_bytes,
    )
]
