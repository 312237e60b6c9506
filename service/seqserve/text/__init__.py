"""Everything about text: tokenizers, languages, and taking a document apart and putting it together again."""
