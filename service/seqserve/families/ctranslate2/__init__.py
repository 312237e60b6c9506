"""CTranslate2's folders, and Argos Translate's packages of them, read without CTranslate2."""
