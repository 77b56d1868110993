"""A default CatBoost on one core, which writes its chances for the test rows.

python ctr_catboost.py TRAIN TEST LABEL OUT [--ids]

With --ids, columns of numbers are categories too.
"""

import sys

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier


def main(train_path, test_path, label, out, ids=None):
    train = pd.read_csv(train_path, dtype=str if ids else None)
    clicks = train.pop(label).astype(int)
    words = dict.fromkeys(train.select_dtypes(exclude="number"), "")
    test = pd.read_csv(test_path, dtype=dict.fromkeys(words, str))[train.columns]
    model = CatBoostClassifier(verbose=0, thread_count=1, allow_writing_files=False)
    model.fit(train.fillna(words), clicks, cat_features=list(words))
    np.save(out, model.predict_proba(test.fillna(words), thread_count=1)[:, 1])


if __name__ == "__main__":
    main(*sys.argv[1:])
