"""Finding things on the pages, and acting as a visitor would."""


def say(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def message(page, id_):
    return page.locator(f".transcript [data-message='{id_}']")


def block(page, id_):
    return page.locator(f".block[data-segment='{id_}']")


def set_budget(page, tokens):
    page.get_by_label("Budget in tokens").fill(str(tokens))
    page.keyboard.press("Enter")
