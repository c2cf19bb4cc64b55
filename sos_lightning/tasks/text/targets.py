"""What the data says to learn is what is learned.

A chat template may drop, move or rewrite any part of a conversation, so no rendering is trusted.
Each turn to learn is held to one rule: it follows the very prompt that the model would be asked
with, and all of it is there. Turns share a sequence only where that changes neither.
"""

import json
import re
import reprlib
from collections.abc import Callable, Iterator, Sequence
from itertools import product

from sos_lightning.errors import UserError, require
from sos_lightning.tasks.episode import Example
from sos_lightning.tasks.text.chat import squeezed
from sos_lightning.tasks.text.fields import is_target
from sos_lightning.tasks.text.messages import THOUGHTS, Message, shared_length
from sos_lightning.tasks.text.template import END_THINK, MARK, THINK, Template
from sos_lightning.tasks.text.tokens import encode, encode_target


def examples(
    template: Template,
    messages: Sequence[Message],
    first: int,
    cut: Callable[[list[int]], list[int]],
) -> list[Example]:
    """The assistant's turns from message `first` on. `cut` shortens a prompt, as for sampling."""
    made: list[Example] = []
    for at in (at for at in range(first, len(messages)) if is_target(messages[at])):
        require(at > 0, "the conversation starts with the assistant, so has no prompt")
        prompt = asked(template, messages[:at])
        text, end = _written(template, messages[:at], prompt, messages[at])
        response = [*encode_target(template.tokenizer, prompt, text), end]
        example = Example(cut(encode(template.tokenizer, prompt)), response)
        if made and (both := _joined(made[-1], example)):
            made[-1] = both
        else:
            made.append(example)
    return made


def asked(template: Template, messages: Sequence[Message]) -> str:
    """The prompt for the assistant's next turn."""
    return _with_context(template, messages, ask=True)


def whole(template: Template, messages: Sequence[Message]) -> str:
    """A finished conversation, as a reward model reads it."""
    text = _with_context(template, messages, ask=False)
    lost = _lost(template, messages[-1], text)
    require(not lost, f"the chat template drops {lost}, so a reward model would never read it")
    return text


def _with_context(template: Template, messages: Sequence[Message], ask: bool) -> str:
    """A template may shorten the assistant's earlier turns, but not lose what others said."""
    text = template.render(messages, ask)
    for at, message in enumerate(messages):
        if message["role"] != "assistant" and message["content"].strip() not in text:
            require(  # it may only be escaped
                MARK in template.render(_marked(messages, at), ask),
                f"the chat template drops the {message['role']} message "
                f"{reprlib.repr(message['content'])}",
            )
    for tool in template.arguments.get("tools") or ():
        name = str(tool.get("function", tool).get("name", ""))
        require(
            name in text or json.dumps(name) in text,
            f"the chat template does not tell the model of the tool {name!r}: give it one that "
            "does in policy.chat_template, or for a column list tools in the task's ignore_columns",
        )
    return text


def _written(
    template: Template, context: Sequence[Message], prompt: str, reply: Message
) -> tuple[str, int]:
    """The text that the model has to write after `prompt`, and the token that ends it."""
    for token in template.ends:
        require(
            token not in template.unended(reply["content"]),
            f"the reply {reprlib.repr(reply['content'])} would be cut short by the {token} in it",
        )
    lost = None
    for rest in _continuations(template, context, prompt, reply):
        end = re.search("|".join(map(re.escape, template.ends)), rest)
        text = rest[: end.start()] if end else rest.removesuffix(template.closing)
        if _thinks_twice(template.opening + text, reply):
            lost = None
        elif not (lost := _lost(template, reply, text)):
            return text, template.ends[end[0]] if end else template.usual_end(reply)
    if lost:
        raise UserError(f"the chat template drops {lost}, so it cannot be learned")
    raise UserError(
        f"the chat template asks with {prompt[-50:]!r}, which the reply "
        f"{reprlib.repr(reply.get(THOUGHTS[0]) or reply['content'])} cannot follow: a thought, "
        "for one, needs thinking turned on in template_args or chat_template_kwargs"
    )


def _continuations(
    template: Template, context: Sequence[Message], prompt: str, reply: Message
) -> Iterator[str]:
    """Each way in which the template can go on from `prompt` with `reply`, the plainest first."""
    thinks = THOUGHTS[0] in reply or END_THINK in reply["content"]
    ways = [(reply, "")]
    if not thinks and prompt.rstrip().endswith(THINK):  # the reply has to close that thought
        ways.append((reply | {THOUGHTS[0]: "\n"}, ""))
    elif not thinks and not re.search(r"[<\[]\w+[>\]]\s*\Z", template.prefill):  # nothing is open
        ways.append((reply, template.prefill))
    for (given, prefill), hidden in product(ways, (False, True)):
        one = template.spelled(given)
        text = _ending_with(template, context, one, hidden)
        if text.startswith(prompt):
            yield text.removeprefix(prompt)
            continue
        # The earlier turns change once there is a reply, so compare from the last one's end.
        marked = _marked(context, len(context) - 1)
        opening = template.render(marked, ask=True).rpartition(MARK)[2].removesuffix(prefill)
        rest = _ending_with(template, marked, one, hidden).rpartition(MARK)[2]
        header = squeezed(opening)
        if same := re.match("".join(rf"\s*{re.escape(character)}" for character in header), rest):
            rest, spaces = rest[same.end() :], opening[len(opening.rstrip()) :]
            yield rest[shared_length(spaces, rest) :]


def _ending_with(
    template: Template, context: Sequence[Message], reply: Message, hidden: bool
) -> str:
    """`hidden` keeps the content from a template that would strip a part of it."""
    stand_in = MARK[::-1]
    last = reply | {"content": stand_in} if hidden else reply
    text = template.apply([*map(template.spelled, context), last])
    return text.replace(stand_in, reply["content"])


def _marked(messages: Sequence[Message], at: int) -> list[Message]:
    marked = messages[at] | {"content": messages[at]["content"] + MARK}
    return [*messages[:at], marked, *messages[at + 1 :]]


def _thinks_twice(turn: str, reply: Message) -> bool:
    """As when a thought follows the empty one with which a template turns thinking off."""
    return any(turn.count(tag) > max(1, reply["content"].count(tag)) for tag in (THINK, END_THINK))


def _lost(template: Template, reply: Message, text: str) -> str | None:
    """The name of a part of `reply` that is not in `text`."""
    *thoughts, answer = re.split(f"{THINK}|{END_THINK}", template.unended(reply["content"]))
    parts = [("the thought", thought) for thought in (reply.get(THOUGHTS[0], ""), *thoughts)]
    parts += [("the text beside a tool call" if "tool_calls" in reply else "the reply", answer)]
    parts += [("a call of", call["function"]["name"]) for call in reply.get("tool_calls", ())]
    left = squeezed(text)
    for name, part in sorted(parts, key=lambda pair: -len(pair[1])):  # one may hold another
        if squeezed(part) not in left:
            return f"{name} {reprlib.repr(part.strip())}"
        left = left.replace(squeezed(part), "", 1)
    return None


def _joined(earlier: Example, later: Example) -> Example | None:
    """One sequence for both, if the later prompt starts with the earlier prompt and response."""
    start = [*earlier.prompt, *earlier.response]
    if later.prompt[: len(start)] != start:
        return None
    between = later.prompt[len(start) :]
    learned = earlier.learned or [True] * len(earlier.response)
    return Example(
        earlier.prompt,
        [*earlier.response, *between, *later.response],
        learned + [False] * len(between) + [True] * len(later.response),
    )
