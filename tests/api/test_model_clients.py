"""The real `openai` and `huggingface_hub` clients."""

import re
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError, ValidationError
from openai.types.audio import TranscriptionVerbose, TranslationVerbose

from tests.support import checkpoints, whisper
from tests.support.server import serve

PROMPT, ANSWER = "translate English to German: The house is wonderful.", "Das Haus ist wunderbar."
ASKED = {"model": "t5-small", "prompt": PROMPT}
CHAT = {
    "model": "t5-small",
    "messages": [
        {"role": "system", "content": "translate English to German:"},
        {"role": "user", "content": [{"type": "text", "text": "The house is wonderful."}]},
    ],
}


@pytest.fixture(scope="module")
def listening(tmp_path_factory):
    store = tmp_path_factory.mktemp("speech")
    whisper.add_model(store)
    checkpoints.add_model(store, "marian")
    with serve(store, env={"SEQSERVE_API_KEYS": "key"}) as running:
        running.http.headers["authorization"] = "Bearer key"
        yield running


@pytest.fixture(scope="module")
def mp3():
    return whisper.encoded(whisper.sound(1.9, seed=3), "mp3", "libmp3lame")


def client(server, key="key"):
    return openai.OpenAI(base_url=f"{server.url}/openai/v1", api_key=key, max_retries=0)


def hub(server, name="t5-small"):
    return InferenceClient(f"{server.url}/hf/{name}", token="key")


def native(server, mp3, **fields):
    return server.http.post("/v1/transcribe", files={"file": mp3}, data=fields).json()


def test_openai_lists_the_models_that_it_can_call(server):
    names = {model.id for model in client(server).models.list()}
    assert {"t5-small", "tiny"} <= names and "add" not in names
    assert client(server).models.retrieve("t5-small").object == "model"


def test_openai_completes_texts_and_ids_with_usage_and_log_probabilities(server):
    reply = client(server).completions.create(**ASKED, temperature=0, logprobs=1, frequency_penalty=0, user="me")
    [choice] = reply.choices
    assert (choice.text, choice.finish_reason, reply.usage.prompt_tokens) == (ANSWER, "stop", 11)
    assert choice.logprobs.tokens == ["Das", " Haus", " ist", " wunderbar", ".", "</s>"]
    scored = server.http.post("/v1/score", json={"model": "t5-small", "input": PROMPT, "target": ANSWER}).json()
    assert choice.logprobs.token_logprobs == pytest.approx(scored["scores"][0]["token_log_probs"], abs=1e-3)
    ids = [13959, 1566, 12, 2968, 10, 37, 629, 19, 1627, 5, 1]
    cut = client(server).completions.create(model="t5-small", prompt=[ids, ids], max_tokens=2, n=2, temperature=0)
    assert [(each.index, each.text, each.finish_reason) for each in cut.choices] == [
        (index, "Das Haus", "length") for index in range(4)
    ]


def test_openai_samples_repeatably_and_streams_each_choice(server):
    options = ASKED | {"n": 3, "temperature": 2, "seed": -1, "max_tokens": 6}
    texts = [each.text for each in client(server).completions.create(**options).choices]
    streamed = ["", "", ""]
    for chunk in client(server).completions.create(**options, stream=True):
        streamed[chunk.choices[0].index] += chunk.choices[0].text
    assert streamed == texts and len(set(texts)) == 3


def test_openai_chats_whole_and_streamed(server):
    reply = client(server).chat.completions.create(**CHAT, stop=" wunder", logprobs=True, extra_body={"num_beams": 2})
    assert (reply.choices[0].message.content, reply.choices[0].logprobs.content[0].token) == ("Das Haus ist", "Das")
    with client(server).chat.completions.stream(**CHAT, stream_options={"include_usage": True}) as stream:
        deltas = [each.delta for each in stream if each.type == "content.delta"]
        final = stream.get_final_completion()
    assert len(deltas) > 3 and "".join(deltas) == final.choices[0].message.content == ANSWER
    assert (final.choices[0].message.role, final.choices[0].finish_reason) == ("assistant", "stop")
    assert final.usage.total_tokens == 17


@pytest.mark.parametrize(
    "option",
    [
        {"presence_penalty": 0.5},
        {"logit_bias": {"5": 1}},
        {"tools": [{"type": "function", "function": {"name": "f"}}]},
        {"response_format": {"type": "json_object"}},
        {"top_logprobs": 2},
        {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]},
    ],
    ids=lambda option: next(iter(option)),
)
def test_openai_is_refused_what_we_lack_by_name(server, option):
    with pytest.raises(openai.BadRequestError) as raised:
        client(server).chat.completions.create(**CHAT | option)
    assert next(iter(option)) in raised.value.body["message"] and raised.value.type == "invalid_request_error"


def test_openai_gets_its_own_errors(server, listening):
    with pytest.raises(openai.NotFoundError, match="t5-small") as raised:
        client(server).completions.create(model="gpt", prompt="a")
    assert raised.value.code == "model_not_found"
    with pytest.raises(openai.AuthenticationError) as raised:
        client(listening, "wrong").models.list()
    assert raised.value.code == "invalid_api_key"
    with pytest.raises(openai.BadRequestError, match="at most 512"):
        client(server).completions.create(model="t5-small", prompt="a " * 600, stream=True)
    with pytest.raises(openai.APIError, match="took over"):
        slow = {"timeout": 0.05, "min_new_tokens": 500}
        list(client(server).completions.create(**ASKED, max_tokens=512, stream=True, extra_body=slow))


def test_openai_turns_an_mp3_into_subtitles_while_translations_run(listening, mp3):
    audio, expected = client(listening).audio, native(listening, mp3)
    timed = native(listening, mp3, words=True, cues=True)
    asked = {"model": "whisper-1", "file": ("talk.mp3", mp3)}
    with ThreadPoolExecutor(1) as pool:
        beside = pool.submit(listening.http.post, "/v1/translate", json={"text": checkpoints.SENTENCES, "target": "de"})
        srt = audio.transcriptions.create(**asked, response_format="srt")
    assert len(beside.result().json()["translations"]) == len(checkpoints.SENTENCES)
    cues = re.findall(r"^\d+\n00:00:(\d\d),(\d{3}) --> ", srt, re.MULTILINE)
    assert [float(".".join(cue)) for cue in cues] == [each["start"] for each in timed["cues"]] != []
    assert audio.transcriptions.create(**asked, response_format="vtt").startswith("WEBVTT\n")
    assert audio.transcriptions.create(**asked, temperature=0).text == expected["text"].strip()
    verbose = audio.transcriptions.create(**asked, response_format="verbose_json", timestamp_granularities=["segment"])
    assert [(each.end, each.text) for each in verbose.segments] == [(s["end"], s["text"]) for s in expected["segments"]]
    words = [(word["text"].strip(), word["end"]) for each in timed["segments"] for word in each["words"]]
    both = {"response_format": "verbose_json", "timestamp_granularities": ["word", "segment"]}
    found = TranscriptionVerbose.model_validate_json(
        audio.transcriptions.with_raw_response.create(**asked, **both).text
    )
    assert [(each.word, each.end) for each in found.words] == words != [] and found.segments[0].avg_logprob < 0
    translated = audio.translations.with_raw_response.create(**asked, response_format="verbose_json")
    assert TranslationVerbose.model_validate_json(translated.text).segments
    *deltas, done = audio.transcriptions.create(**asked, stream=True)
    assert "".join(each.delta for each in deltas).strip() == done.text == verbose.text
    assert audio.translations.create(**asked).text == native(listening, mp3, task="translate")["text"].strip()
    with pytest.raises(openai.BadRequestError, match="timestamp_granularities"):
        audio.transcriptions.create(**asked, timestamp_granularities=["word"])


def test_the_hub_client_translates_summarises_and_generates(server):
    text = "The house is wonderful. Thank you."
    assert hub(server).translation(text, src_lang="en", tgt_lang="de").translation_text == f"{ANSWER} Vielen Dank."
    assert hub(server).summarization(PROMPT, generate_parameters={"max_length": 3}).summary_text == "Das Haus"
    assert hub(server).summarization("summarize: " + text * 99, truncation="longest_first").warnings
    assert hub(server).text_generation(PROMPT) == "".join(hub(server).text_generation(PROMPT, stream=True)) == ANSWER
    details = hub(server).text_generation(PROMPT, details=True, stop=[" ist"]).details
    assert ([each.text for each in details.tokens], details.finish_reason) == (
        ["Das", " Haus", " ist"],
        "stop_sequence",
    )
    *_, last = hub(server).text_generation(PROMPT, details=True, stream=True)
    assert (last.generated_text, last.details.finish_reason, last.token.id) == (ANSWER, "eos_token", 1)
    assert last.token.special and -1 < last.token.logprob < 0


def test_the_hub_client_is_refused_what_we_lack_by_name(server):
    for option in ({"typical_p": 0.5}, {"watermark": True}, {"truncate": 5}, {"best_of": 2}):
        with pytest.raises(ValidationError, match=next(iter(option))):
            hub(server).text_generation(PROMPT, **option)
    with pytest.raises(HfHubHTTPError, match="There is no model 'absent'"):
        hub(server, "absent").summarization(PROMPT)


def test_a_model_with_one_pair_translates_for_the_hub_client_sentence_by_sentence(listening):
    text = " ".join(checkpoints.SENTENCES[:3])
    reply = listening.http.post("/v1/translate", json={"text": text, "source": "en", "target": "de"}).json()
    assert hub(listening, "marian").translation(text).translation_text == reply["translations"][0]["text"]


def test_the_hub_client_recognises_speech(listening, mp3):
    assert hub(listening, "whisper").automatic_speech_recognition(mp3).text == native(listening, mp3)["text"]
    options = {"return_timestamps": True, "generate_kwargs": {"language": "de"}}
    chunks = hub(listening, "whisper").automatic_speech_recognition(mp3, extra_body=options).chunks
    expected = native(listening, mp3, language="de")["segments"]
    assert [(each.text, *each.timestamp) for each in chunks] == [(s["text"], s["start"], s["end"]) for s in expected]
    chunks = (
        hub(listening, "whisper").automatic_speech_recognition(mp3, extra_body={"return_timestamps": "word"}).chunks
    )
    words = [word for each in native(listening, mp3, words=True)["segments"] for word in each["words"]]
    assert [(each.text, *each.timestamp) for each in chunks] == [(w["text"], w["start"], w["end"]) for w in words]
