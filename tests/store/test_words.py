import sys

from fanfold.store.words import terms


def test_a_character_gives_the_same_terms_beside_ascii_as_beside_another_script():
    """Text with only ASCII and symbols is read by a quicker path."""
    for code in (*range(0x80, 0x3000), *range(0x1F000, 0x20000), sys.maxunicode):
        text = f"Deploying{chr(code)}servers"
        assert terms(text) + terms("ж") == terms(f"{text} ж"), hex(code)
