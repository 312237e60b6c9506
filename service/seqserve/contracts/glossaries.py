"""Stored glossaries, as every protocol and the facade share them."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field


class Dictionary(BaseModel):
    """A glossary's terms for one language pair."""

    model_config = ConfigDict(extra="forbid")

    source: str | None = Field(None, description="The language of the terms; by default any.")
    target: str | None = Field(None, description="The language of their translations; by default any.")
    entries: dict[str, str] = Field(
        fail_fast=True, description="Each term's translation. A term mapped to itself is not translated."
    )


class NewGlossary(Dictionary):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"name": "Shop", "target": "de", "entries": {"cart": "Warenkorb"}}]}
    )

    name: str = ""

    @property
    def dictionary(self) -> Dictionary:
        return Dictionary.model_construct(source=self.source, target=self.target, entries=self.entries)


class DictionaryInfo(BaseModel):
    source: str | None = None
    target: str | None = None
    entry_count: int


class GlossaryInfo(BaseModel):
    id: str = Field(description="What a request gives as its `glossary`.")
    name: str
    created: datetime
    pairs: list[DictionaryInfo]
    tenant: str | None = Field(None, description="Its owner. One that has none can be used by every tenant.")


class Glossary(GlossaryInfo):
    dictionaries: list[Dictionary] = Field(description="The terms of each of `pairs`.")


class GlossaryList(BaseModel):
    glossaries: list[GlossaryInfo]


class GlossaryOwner(BaseModel):
    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"tenant": "shop"}]})

    tenant: str


class Deleted(BaseModel):
    id: str
