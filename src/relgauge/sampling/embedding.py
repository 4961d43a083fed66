"""Multilingual sentence embeddings of queries, for clustering them by meaning."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModel, AutoTokenizer
from transformers.utils import logging

from relgauge.common.progress import Progress
from relgauge.models.devices import announce_device, choose_device, choose_precision, number_type
from relgauge.models.weights import locate

MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_MAX_TOKENS = 32
_BATCH = 256


class Embedder:
    def __init__(self) -> None:
        folder, precision = locate(MODEL), choose_precision()
        announce_device(precision)
        logging.disable_progress_bar()
        self._tokenizer = AutoTokenizer.from_pretrained(folder)
        self._model = AutoModel.from_pretrained(folder, dtype=number_type(precision)).to(choose_device())

    @torch.inference_mode()
    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """A unit vector for each text."""
        folded = [text.casefold() for text in texts]
        tokens = self._tokenizer(folded, truncation=True, max_length=_MAX_TOKENS)["input_ids"]
        lengths = np.array([len(ids) for ids in tokens])
        vectors = np.empty((len(texts), self._model.config.hidden_size), np.float32)
        with closing(Progress("Embedding queries", len(texts), "query")) as progress:
            for length in np.unique(lengths):  # a batch of one length needs no padding
                rows = np.flatnonzero(lengths == length)
                for batch in np.array_split(rows, -(-len(rows) // _BATCH)):
                    ids = torch.tensor([tokens[row] for row in batch], device=self._model.device)
                    vectors[batch] = self._model(input_ids=ids).last_hidden_state.float().mean(1).cpu().numpy()
                    progress.advance(len(batch))
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
