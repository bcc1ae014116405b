"""Words as users type them, and the tokens that Python and libgla must both find."""

WORDS = (
    *("a", "A", "man", "Man", "man's", "t-shirt", "hot", "dog", ".", "caf\u00e9", "stra\u00dfe"),
    *("\u03bf\u03b4\u03cc\u03c2", "\u043a\u043e\u0442", "i\u0307z", "\u732b", "fish", "\ud55c"),
    "\u0939\u093f\u0902\u0926\u0940",
)
# Each prefix, and the words that it stands for.
PREFIXES = {
    "": "",
    " \t,\n": "",
    "a  MAN": "a man",
    "A Man": "A Man",
    "A man\u2019s 'T-Shirt'!": "A man's t-shirt",
    "hot-dog,fish .": "hot dog fish .",
    "\ufeffa\u00a0dog\r\n": "a dog",
    "CAFE\u0301 \ufb01sh \uff24\uff2f\uff27": "caf\u00e9 fish dog",
    "STRA\u1e9eE \u041a\u041e\u0422 \u0130Z": "stra\u00dfe \u043a\u043e\u0442 i\u0307z",
    "\u039f\u0394\u038c\u03a3": "\u03bf\u03b4\u03cc\u03c2",
    "\u732b\u3002\u1112\u1161\u11ab \u0939\u093f\u0902\u0926\u0940\u0964": " ".join(
        [WORDS[14], *WORDS[16:]]
    ),
}
# Each list of bans, and the words that it rules out.
BANS = {
    (" MAN\r",): {"man", "Man"},
    ("Dog.", "dog", "CAF\u00c9"): {"dog", "caf\u00e9"},
    ("T-shirt", "."): {"t-shirt", "."},
    ("\u039f\u0394\u038c\u03a3",): {"\u03bf\u03b4\u03cc\u03c2"},
    ("zebra", "a-zebra", "", "<unk>", "<end>"): set(),
}
# Options that a model of WORDS cannot honour, and the message.
REFUSED = [
    ({"prefix": "a Zebra"}, "prefix has 'zebra', which is not among this model's words"),
    ({"prefix": "<unk>"}, "prefix has 'unk'"),
    ({"prefix": "a hot dog", "max_length": 2}, "prefix has 3 words, but max_length allows 0 to 2"),
    ({"prefix": "a dog", "banned_words": ["DOG"]}, "'dog' is in both prefix and banned_words"),
    ({"banned_words": ["hot-dog"]}, "'hot-dog', which is 2 words to this model"),
    ({"banned_words": ["man,zebra"]}, "ban one word at a time"),
    ({"banned_words": ["hot zebra"]}, "ban one word at a time"),
    ({"banned_words": WORDS}, "min_length must be from 0 to 0, not 1, when 0 of"),
    ({"no_repeat_ngram_size": 1, "min_length": 19}, "min_length must be from 0 to 18, not 19"),
    (
        {"banned_words": WORDS[:-1], "no_repeat_ngram_size": 3, "min_length": 4},
        "min_length must be from 0 to 3, not 4, when 1 of",
    ),
]
