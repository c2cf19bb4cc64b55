import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

WORDS = ["<pad>", "<s>", "</s>", "<unk>", "user", "assistant", "a", "good", "bad", "film", "very"]
CHAT = (
    "<s>{% for turn in messages %} {{ turn.role }} {{ turn.content }} </s>{% endfor %}"
    "{% if add_generation_prompt %} assistant{% endif %}"
)


@pytest.fixture(scope="session")
def make_tokenizer():
    """One token a word. `template` says which special tokens it adds to a text."""

    def make(template="$A", **options):
        core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>"))
        core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        core.post_processor = processors.TemplateProcessing(
            template, special_tokens=[("<s>", 1), ("</s>", 2)]
        )
        options = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": CHAT, **options}
        return PreTrainedTokenizerFast(tokenizer_object=core, **options)

    return make
