"""Tokenises text and saves it, trains on 2 ranks until that job is killed, and finishes on 3.

    python examples/pretrain/demo.py [STORE]

STORE is a folder or a URI such as s3://bucket/tokens. By default it is a temporary folder.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

from tokenizers import ByteLevelBPETokenizer

import twinset as ts

VOCABULARY = 1000


def prepare(store: str) -> None:
    """The text is Python's language reference, with a document for each paragraph."""
    paragraphs = [part for text in topics.values() for part in text.split("\n\n") if part.strip()]
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(
        paragraphs, VOCABULARY, special_tokens=["<eos>"], show_progress=False
    )

    def tokenise(batch: dict[str, list[str]]) -> dict[str, list[list[int]]]:
        return {"ids": [each.ids for each in tokenizer.encode_batch(batch["text"])]}

    saved = ts.TableDataset({"text": paragraphs}).map_batches(tokenise).save(store, overwrite=True)
    print(f"Saved {len(saved)} documents: {saved.sizes().sum() + len(saved)} tokens with eos.")


def torchrun(ranks: int, *arguments: object) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command += ["--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    command += [Path(__file__).with_name("train.py"), *arguments]
    return subprocess.run(list(map(str, command)), stderr=subprocess.PIPE, text=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        store, checkpoint = (sys.argv[1:] or [f"{folder}/tokens"])[0], f"{folder}/checkpoint.pt"
        prepare(store)
        sys.stdout.flush()
        killed = torchrun(2, store, checkpoint, "--killed-at=45")
        if "SIGKILL" not in killed.stderr:
            sys.exit(killed.stderr)
        print("The job was killed.", flush=True)
        finished = torchrun(3, store, checkpoint)
        sys.exit(finished.returncode and finished.stderr)
