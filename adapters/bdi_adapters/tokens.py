"""Tokenizes prompts and completions, in the same way for serving and training."""

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

from transformers import AutoTokenizer

from bdi_adapters.prompt_format import Chat
from bdi_plugin.extend import BDIError


class Tokens:
    """A base model's tokenizer, with the rules for encoding chats and transcripts."""

    def __init__(self, base: str, revision: str | None = None) -> None:
        try:
            self.tokenizer: Any = AutoTokenizer.from_pretrained(base, revision=revision)
        except (OSError, ValueError) as error:
            raise BDIError(f"cannot load the model {base}: {str(error).splitlines()[0]}") from error
        if not self.tokenizer.chat_template:
            raise BDIError(f"{base} has no chat template; use an instruction-tuned model")
        added = self.tokenizer.added_tokens_decoder.values()
        self._special = re.compile(
            "|".join(re.escape(t.content) for t in added if t.special) or "(?!)"
        )

    def prompt(self, chat: Chat, opening: str = "") -> list[int]:
        """Encode a chat and its reply's opening. With no chat, `opening` is a raw transcript."""
        if not chat:
            return [*self.start, *(t for line in opening.split("\n")[:-1] for t in self.line(line))]
        safe = [{**message, "content": self._escaped(message["content"])} for message in chat]
        text = self.tokenizer.apply_chat_template(
            safe, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        return self.encode(text) + self.encode(opening)

    def line(self, text: str) -> list[int]:
        """Encode a transcript line and its newline on their own, so no token spans two lines."""
        return self.encode(f"{self._escaped(text)}\n")

    @cached_property
    def start(self) -> list[int]:
        """The tokens that begin a transcript: the BOS token, if there is one."""
        return [token for token in [self.tokenizer.bos_token_id] if token is not None]

    @cached_property
    def line_ends(self) -> frozenset[int]:
        """The tokens that hold a line break."""
        texts = self.tokenizer.batch_decode([[token] for token in range(len(self.tokenizer))])
        return frozenset(token for token, text in enumerate(texts) if "\n" in text)

    def _escaped(self, text: str) -> str:
        """Break up special tokens, so that a user's text cannot end its turn and open another."""
        return self._special.sub(lambda token: f"{token[0][0]} {token[0][1:]}", text)

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def completion(self, text: str) -> list[int]:
        return [*self.encode(text), self.tokenizer.eos_token_id]

    def text(self, ids: list[int]) -> str:
        return str(
            self.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        )


tokens_of = lru_cache(maxsize=4)(Tokens)


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    """Return the length of the common prefix of two token sequences."""
    differing = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))
