"""mBART and mBART-50."""

from seqserve.families import bart
from seqserve.families.vocabulary import language_ids
from seqserve.store.manifest import LanguageTokens, WhiteSpace

# These models' files do not always name their languages, whose ids follow the vocabulary in this order.
_MBART_LANGUAGES = """ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT lv_LV
    my_MM ne_NP nl_XX ro_RO ru_RU si_LK tr_TR vi_VN zh_CN"""
_MBART50_LANGUAGES = f"""{_MBART_LANGUAGES} af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID ka_GE km_KH mk_MK ml_IN mn_MN
    mr_IN pl_PL ps_AF pt_XX sv_SE sw_KE ta_IN te_IN th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI"""


class MBart(bart.Bart):
    defaults = bart.DEFAULTS | {"forced_eos_token_id": 2}
    pre_norm = True

    def white_space(self) -> WhiteSpace:
        return "mbart50" if self._is_mbart50() else "mbart"

    def fairseq_tokens(self) -> list[str]:
        return (_MBART50_LANGUAGES if self._is_mbart50() else _MBART_LANGUAGES).split()

    def language_tokens(self, named: dict[str, int]) -> LanguageTokens | None:
        if not (ids := language_ids(named, r"([a-z]{2}_[A-Z]{2})")):
            return None
        if not self._is_mbart50():
            return LanguageTokens(ids=ids, source="last", target="start")
        legacy = self.tokenizer_config.get("legacy_behaviour")
        return LanguageTokens(ids=ids, source="last" if legacy else "first", target="forced")

    def _is_mbart50(self) -> bool:
        return "MBart50" in (self.config | self.tokenizer_config).get("tokenizer_class", "")
