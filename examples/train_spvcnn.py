"""Train SPVCNN on simulated streets or on SemanticKITTI, with batch norm synced across devices."""

from flax import nnx

import jaxsparse as js
from jaxsparse import nn, train


def datasets(folder: str | None) -> tuple[js.data.Dataset, js.data.Dataset]:
    if folder is None:
        return js.data.SimulatedStreets("train"), js.data.SimulatedStreets("val", scans=16)
    return js.data.SemanticKITTI(folder, "train"), js.data.SemanticKITTI(folder, "val")


def main() -> None:
    command = train.Command(__doc__, train.RECIPES["spvcnn"], data="SemanticKITTI's folder")
    command.add_argument("--remat", action="store_true", help="recompute blocks: less memory")
    with command.running() as args:
        train_set, val_set = datasets(args.data)
        model = js.models.SPVCNN(
            train_set.in_features,
            len(train_set.class_names),
            width=args.width,
            dtype=args.dtype,
            remat=args.remat,
            rngs=nnx.Rngs(args.seed),
        )
        command.fit(nn.convert_sync_batchnorm(model, train.AXIS), train_set, val_set)


if __name__ == "__main__":
    main()
