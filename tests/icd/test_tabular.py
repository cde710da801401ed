from fedicd.icd.tabular import builtin_terms


def test_the_terms_are_those_that_the_library_gives_in_the_same_order():
    # Here, because the import takes seconds and every worker collects this file.
    import simple_icd_10_cm as cm

    terms = {
        code: [cm.get_description(code), *cm.get_inclusion_term(code), *cm.get_includes(code)]
        for code in cm.get_all_codes()
        if cm.is_category_or_subcategory(code) and not cm.is_extended_subcategory(code)
    }
    chapters = {}
    for category in (code for code in terms if len(code) == 3):
        chapter = cm.get_description(cm.get_ancestors(category)[-1])
        chapters.setdefault(category[0], {})[chapter.rsplit(" (", 1)[0]] = None
    terms |= {letter: ["; ".join(titles)] for letter, titles in chapters.items()}
    assert list(builtin_terms().items()) == list(terms.items())
