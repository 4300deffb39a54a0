"""Every way in which two runs put the same items to their models differently."""

from devicemark.core.config import ChatConfig
from devicemark.store.folder import RunFolder


def prompting_differences(a: RunFolder, b: RunFolder, names: tuple[str, str] = ("A", "B")) -> list[str]:
    """The system prompt, thinking and a cap that departs from the protocol are reported elsewhere."""
    one, other = _how_prompted(a), _how_prompted(b)
    if a.config.thinking != b.config.thinking or one.get("the chat template") != other.get("the chat template"):
        # Either would change it too.
        one.pop("the text around each prompt", None)
    found = []
    if a.conditions.own_cap != b.conditions.own_cap:
        found.append(f"their caps are {a.config.max_tokens} and {b.config.max_tokens} tokens")
    for what in (what for what in one if what in other and one[what] != other[what]):
        if isinstance(one[what], bool):
            found.append(f"only {names[0] if one[what] else names[1]} had {what}")
        else:
            found.append(f"{what} differs")
    return [f"{names[0]} and {names[1]} were prompted differently: {'; '.join(found)}."] if found else []


def _how_prompted(run: RunFolder) -> dict[str, object]:
    """Only what the folder records."""
    config = run.config
    if run.is_likelihood:
        return {"a BOS token before each context": config.add_bos_token, "the length of the context": config.context}
    if config.chat is None or config.backend == "replies":
        return {}
    if config.backend == "server-chat":
        return {"its prompts built by a server, which does not show them": True}
    return {"its prompts built by a server, which does not show them": False, **_of_template(config.chat)}


def _of_template(chat: ChatConfig) -> dict[str, object]:
    fields = chat.as_json()
    known = {
        "a BOS token added before the template": bool(fields.get("bos_added")),
        "the chat template": chat.template_sha256,
        "the text around each prompt": chat.rendered,
        "the date that the template was given": fields.get("pinned_date"),
        "the set of stop tokens": sorted(chat.stop_tokens),
        "what closes a thought at the budget": chat.closing_text,
    }
    return {what: value for what, value in known.items() if value is not None}
