"""The cases of a drawn model. It is compiled once, and loaded with several sets of weights and counts of threads."""

import shutil
from itertools import accumulate, pairwise, zip_longest
from random import Random

import numpy as np
from numpy.testing import assert_array_equal
from xdsl.context import Context

import vyrec
from support.adapters import Lora
from support.draft_logits import PROMPT, compiled_drafts, compiled_mtp, reference_drafts, reference_mtp
from support.fuzzing.builds import THREADS, guarding
from support.fuzzing.families import write_family
from support.fuzzing.storage import store
from support.speculation import drafting
from vyrec import reference
from vyrec.driver.compiler import build_module
from vyrec.driver.compiler.toolchain import Toolchain
from vyrec.driver.options import Options
from vyrec.driver.sources.opening import open_source
from vyrec.models.families import FAMILY_KEYS
from vyrec.passes.nn.convert_weights import ConvertWeights
from vyrec.passes.nn.hoist_into_loaders import HoistIntoLoaders
from vyrec.runtime.sequence import shared_length
from vyrec.text.tokenizer import Tokenizer
from vyrec.text.vocabularies.byte_level import GPT2, byte_level_bpe, spell
from vyrec.text.vocabulary import Vocabulary
from vyrec.tools.check.checker import check

EXACT_ERROR, USUAL_FAST_ERROR, WORST_ERROR = 1e-4, 0.04, 0.3
"""Of the largest logit."""
CHECKED_SHARE = 0.2
"""Of models with roundings, among which a small fault would hide. `check` sees it, but compiles again."""
WEIGHT_SETS, TEXTS, RETRIES = 2, 3, 3


def errors_of(found, expected):
    assert np.isfinite(found).all() and np.isfinite(expected).all()
    return np.abs(found - expected).max(axis=-1) / np.abs(expected).max()


def tokenizer_of(size, folder):
    """The engine needs one. It has no end token, so no answer ends early."""
    ids = {spell(f"{token},".encode()): token for token in range(size)}
    return Tokenizer(Vocabulary(folder, byte_level_bpe(ids, [], GPT2, []), {}, None, frozenset(), None, folder, None))


def draw_split(draw, length):
    ends = accumulate(draw.choice([1, 1, 2, draw.randint(3, 18), draw.randint(1, length)]) for _ in range(8))
    return [*(end for end in ends if end < length), length]


def in_shared_steps(model, tokens, splits):
    """The logits of a sequence for each split."""
    found = {model.sequence(): [] for _ in splits}
    for spans in zip_longest(*(pairwise([0, *ends]) for ends in splits)):
        feeds = {sequence: tokens[slice(*span)] for sequence, span in zip(found, spans, strict=True) if span}
        for sequence, logits in model.feed(feeds, all_logits=True).items():
            found[sequence].append(logits)
    for sequence in found:
        sequence.close()
    return np.stack([np.concatenate(each) for each in found.values()])


def walk(model, texts, draw):
    """Feeds, forks, rewinds and drafts at random. Gives logits, each with its text's number and its position."""

    def way_on(sequence):
        return draw.choice([number for number, text in enumerate(texts) if text[: len(sequence)] == sequence.tokens])

    numbers = {model.sequence(): draw.randrange(len(texts)) for _ in range(draw.randint(1, 3))}
    for _ in range(8):
        chosen, luck = draw.choice(list(numbers)), draw.random()
        parting = shared_length(chosen.tokens, draw.choice(texts))
        length = draw.choice([draw.randint(0, len(chosen)), max(len(chosen) - draw.randint(0, 9), 0), parting])
        if luck < 0.3:
            numbers[fork] = way_on(fork := chosen.fork(length))
        elif luck < 0.6:
            chosen.truncate(length)
            numbers[chosen] = way_on(chosen)
        elif luck < 0.7 and len(numbers) > 1:
            del numbers[chosen]
            chosen.close()
        feeds, kept, all_logits = {}, {}, draw.random() < 0.6
        for sequence in draw.sample(list(numbers), draw.randint(1, min(len(numbers), 3))):
            if rest := texts[numbers[sequence]][len(sequence) :]:
                count = draw.choice([1, draw.randint(1, 8), draw.randint(1, len(rest)), draw.randint(1, len(rest))])
                right = feeds[sequence] = rest[:count]
                if all_logits and len(right) <= 8 and draw.random() < 0.5:
                    drafts = sequence.reserve_drafts(len(right) - 1)
                    right = right[: 1 + draw.randint(0, drafts)]
                    feeds[sequence] = right + [
                        (token + 1) % model.vocab_size for token in rest[len(right) : 1 + drafts]
                    ]
                kept[sequence] = range(len(sequence), len(sequence) + len(right))
        for sequence, logits in model.feed(feeds, all_logits=all_logits).items() if feeds else ():
            if len(sequence) > kept[sequence].stop:
                sequence.truncate(kept[sequence].stop)
            rows = zip(kept[sequence], logits, strict=False) if all_logits else [(kept[sequence][-1], logits)]
            yield from ((numbers[sequence], position, row) for position, row in rows)
    for sequence in numbers:
        sequence.close()


class ModelCases:
    def __init__(self, drawn, folder, tally):
        self.drawn, self.folder, self.tally, self.options = drawn, folder, tally, dict(drawn.options)
        self.draw = Random(f"cases {drawn.build.seed}")
        self.is_exact = drawn.build.precision == "exact" and "kv_cache" not in drawn.options
        self.is_gpu = drawn.build.is_gpu
        self.needs_check = not self.is_exact and Random(f"check {drawn.build.seed}").random() < CHECKED_SHARE

    def write_plain(self):
        """The model's files in float32, and any adapter."""
        drawn, drafter = self.drawn, self.options["speculate"]
        written = write_family(self.folder / "f32", drawn.family, drawn.variant, drawn.sizes, drafter, self.draw)
        if drawn.has_lora:
            lora = Lora(drawn.config, use_dora=(has_dora := self.draw.random() < 0.3))
            lora.adapt("o_proj|q_proj|" + ("up_proj" if has_dora else r"[12]\.up_proj"))
            self.options["lora"] = lora.write(self.folder / "lora")
        return written

    def run(self):
        drawn, drafter, written = self.drawn, self.options["speculate"], self.write_plain()
        with guarding(drawn.build):
            for seed in range(1 if drawn.build.is_emulated else WEIGHT_SETS):
                self.write(written, seed)
                first, second = self.draw.sample(THREADS, 2)
                with vyrec.load(self.source, threads=first, **self.options) as model:
                    start = self.text(self.draw.randrange(drawn.longest))
                    texts, logits = zip(*(self.against_reference(model, start) for _ in range(TEXTS)), strict=True)
                    if written.kind:
                        self.own_drafts(model)
                with vyrec.load(self.source, threads=second, **self.options) as model:
                    for _ in range(TEXTS):
                        self.against_itself(model, texts, logits)
                    if drafter != "off" and self.options.get("expert_cache") != "adaptive":
                        self.speculation(model)
        if self.needs_check:
            self.in_lock_step()

    def write(self, written, seed):
        shutil.rmtree(folder := self.folder / "stored", ignore_errors=True)
        folder.mkdir()
        stored = (folder, self.drawn.formats, seed)
        self.source, plain = store(written.target, *stored, Random(self.drawn.build.seed), self.options["passes"][0])
        draft = written.draft and store(written.draft, *stored, Random(self.drawn.build.seed))[0]
        self.plain = written._replace(target=plain, draft=draft)
        self.options["draft"] = self.source if self.options["speculate"] == "model" else draft
        # An adapter and a conversion round the weights to formats that follow from how they are stored.
        changes = {name: self.options[name] for name in ("lora", "weights") if name in self.options}
        options = Options.checked(precision="exact", **changes)
        source, options = open_source(self.source if changes else plain, options, download=False)
        (toolchain := Toolchain(options)).lower(module := build_module(source, toolchain), "nn")
        for pass_ in (HoistIntoLoaders(), ConvertWeights()) if changes else ():
            pass_.apply(Context(), module)
        self.step, self.checkpoint = module.body.block.first_op, source.checkpoint
        assert (kind := self.checkpoint.kind, self.checkpoint.metadata[FAMILY_KEYS[kind]]) == self.drawn.family

    def text(self, length):
        return self.draw.choices(range(self.drawn.config["vocab_size"]), k=length)

    def against_reference(self, model, start):
        """Gives the text and its logits. Texts begin with some of `start`, so that forks can part."""
        length = self.draw.choice([self.drawn.longest, self.draw.randint(1, self.drawn.longest)])
        splits = [draw_split(self.draw, length) for _ in range(self.draw.choice([1, 2, 2, 3]))]
        self.tally.case("models against the reference", f"feeds that end at {splits}")
        least = np.inf
        # A near tie in a router changes a row and all later ones. Unlike a fault, it does not recur with other tokens.
        for retry in range(1 + RETRIES):
            shared = [] if retry else start[: self.draw.choice([len(start), self.draw.randint(0, len(start))])]
            found = in_shared_steps(model, tokens := (shared + self.text(length))[:length], splits)
            for other in found[1:] if not self.is_gpu else ():
                assert_array_equal(other, found[0])
            least = np.minimum(least, errors_of(found, reference.logits(self.step, self.checkpoint, tokens)))
            if least.max() <= EXACT_ERROR if self.is_exact else np.median(least) <= USUAL_FAST_ERROR:
                return tokens, found[0]
            self.tally["retries with other inputs"] += retry < RETRIES
        assert not self.is_exact and np.median(least) < WORST_ERROR, least
        self.needs_check = True
        return tokens, found[0]

    def against_itself(self, model, texts, logits):
        self.tally.case("forks and rollbacks", f"texts of {[len(text) for text in texts]} tokens")
        errors = []
        for number, position, row in walk(model, texts, self.draw):
            if not self.is_gpu:
                assert_array_equal(row, logits[number][position], f"at position {position} of text {number}")
            errors.append(np.abs(row - logits[number][position]).max() / np.abs(logits[number]).max())
        assert np.isfinite(errors).all() and np.median(errors) < (EXACT_ERROR if self.is_exact else WORST_ERROR), errors

    def own_drafts(self, model):
        self.tally.case("drafters against the reference", self.plain.kind)
        errors = errors_of(compiled_drafts(model), reference_drafts(self.plain))
        # MTP reads the model's states, so the near ties of both add up.
        for _ in range(RETRIES if self.plain.kind == "mtp" and not self.is_exact else 0):
            if np.median(errors) > USUAL_FAST_ERROR:
                self.tally["retries with other inputs"] += 1
                prompt = self.text(len(PROMPT))
                errors = np.minimum(errors, errors_of(compiled_mtp(model, prompt), reference_mtp(self.plain, prompt)))
        assert np.median(errors) < (EXACT_ERROR if self.is_exact else WORST_ERROR), errors

    def speculation(self, model):
        """Prompts repeat themselves, for lookup. A GPU keeps its bits only in small steps, so it gets one prompt."""
        count = min(self.drawn.longest // 2, 16)
        lengths = [self.draw.randint(1, min(self.drawn.longest - count, 90)) for _ in range(1 if self.is_gpu else 3)]
        prompts = [(self.text(self.draw.randint(1, 6)) * length)[:length] for length in lengths]
        sampling = {"max_tokens": count, "temperature": self.draw.choice([0, 1]), "seed": self.draw.randrange(99)}
        self.tally.case("speculation", f"prompts of {lengths} tokens, {sampling}")
        model.tokenizer, answers = tokenizer_of(model.vocab_size, self.folder), []
        for drafters in (model.speculator.drafters, ()):
            with drafting(model, *drafters):
                answers.append(model.generate_batch(prompts, **sampling))
        assert [answer.tokens for answer in answers[0]] == [answer.tokens for answer in answers[1]]
        self.tally["tokens drafted"] += sum(answer.drafted for answer in answers[0])

    def in_lock_step(self):
        """`check` follows the code's roundings and choices, so it can judge logits that are far off."""
        self.tally.case("vyrec check", "each kernel against the reference")
        options = Options.checked(**self.options | {"speculate": "off", "draft": None})
        report = check(str(self.source), options, path=self.folder / "reproducer.mlir")
        assert report.ok, (report.difference, report.verdict)
