"""The models: their names, the settings that a search may try, and what they cost."""

from nightmill.tasks.ctr.records import Settings, Shape, Trial

Space = dict[str, tuple[float, ...]]
DEEP = ("fnn", "ccpm", "ipnn", "opnn", "wide-deep", "deepfm")
EMBEDDING = ("fm", "ffm", "mlr")  # the quick models that, like deep ones, learn a vector a value
BOOSTED = ("gbdt-lr", "gbdt-rates")
MAX_WEIGHTS = 50_000_000  # with its checkpoints, a larger table would pass 2 GB

_NETWORK: Space = {
    "table_rate": (0.05, 0.2, 0.02),
    "l2": (0.01, 0.001, 0.05),
    "dropout": (0.2, 0.0, 0.4),
    "size": (16, 8, 32),
    "rate": (0.002, 0.0005, 0.005),
    "width": (128, 256, 64),
    "layers": (2, 3),
    "batch": (0,),  # by the number of rows
}
# In the order in which `auto` tries them. The first value of each setting is its default.
SPACES: dict[str, Space] = {
    "lr": {"rate": (0.05, 0.02, 0.1, 0.2), "l2": (0.001, 0.01, 0.0)},
    "gbdt-lr": {
        "leaves": (63, 15, 127, 7),
        "random_splits": (0, 1),
        "features": (0.6, 0.3, 0.9),
        "shrinkage": (0.07, 0.04),
        "rate": (0.02,),
        "l2": (0.0,),
    },
    "gbdt-rates": {
        "shares": (0, 1),
        "prior": (0.05, 0.5),  # the clicks of the average impressions that pad each rate
        "leaves": (31, 12),
        "random_splits": (1, 0),
        "features": (0.3, 0.6),
        "shrinkage": (0.07,),
    },
    "fm": {"rate": (0.05, 0.02, 0.1), "l2": (0.01, 0.002, 0.05), "size": (16, 32, 8)},
    "ffm": {"rate": (0.05, 0.02, 0.1), "l2": (0.002, 0.01, 0.0002), "size": (4, 8)},
    "poly2": {"rate": (0.01, 0.02, 0.004), "l2": (0.001, 0.02)},
    "mlr": {"rate": (0.3, 0.1, 0.6), "l2": (0.001, 0.0001, 0.005), "size": (12, 4, 24)},
    "deepfm": _NETWORK,
    "ipnn": _NETWORK,
    "wide-deep": _NETWORK,
    "fnn": _NETWORK,
    "opnn": _NETWORK,
    # Pooling passes on few gradients, so its embeddings take larger steps.
    "ccpm": _NETWORK | {"table_rate": (0.5, 0.2), "l2": (0.001, 0.01), "size": (8, 12)},
}


def space_of(model: str, fixed: Settings) -> Space:
    """The user's own settings are not searched."""
    return {
        name: (fixed[name],) if name in fixed else values for name, values in SPACES[model].items()
    }


def defaults(model: str, fixed: Settings) -> Settings:
    return {name: values[0] for name, values in space_of(model, fixed).items()}


def weights(trial: Trial, shape: Shape) -> float:
    """About how many its table holds."""
    per_value = trial.settings.get("size", 1) * {"ffm": sum(shape.slots), "mlr": 2}.get(
        trial.model, 1
    )
    return sum(shape.sizes) * per_value


def microseconds(trial: Trial, shape: Shape) -> float:
    """About what training on one row takes. It sizes chunks and branches."""
    slots, settings = sum(shape.slots), trial.settings
    if trial.model in DEEP:
        inputs = slots * settings["size"] * (20 if trial.model == "ccpm" else 1)
        return 5 + (inputs + settings["width"] * settings["layers"]) * settings["width"] / 15_000
    if trial.model in BOOSTED:
        return 30
    pairs = slots if trial.model in ("poly2", "ffm") else 1
    return 0.2 + slots * pairs * (4 + settings.get("size", 0)) / 1500


def describe(trial: Trial) -> str:
    shown = {name: value for name, value in trial.settings.items() if name != "batch" or value}
    return ", ".join(f"{name.replace('_', ' ')} {value:g}" for name, value in shown.items())
