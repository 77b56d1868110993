"""faiss's CPU seconds for each vector's top 3 by Pearson and by distance, on one core.

python films_faiss.py VECTORS.npy NEIGHBOURS.npy
"""

import sys
import time

import faiss
import numpy as np

if __name__ == "__main__":
    faiss.omp_set_num_threads(1)
    vectors, found, started = np.load(sys.argv[1]), [], time.process_time()
    centred = vectors - vectors.mean(axis=1, keepdims=True)
    faiss.normalize_L2(centred)
    for kind, rows in (faiss.IndexFlatIP, centred), (faiss.IndexFlatL2, vectors):
        (index := kind(vectors.shape[1])).add(rows)
        found.append(index.search(rows, 4)[1][:, 1:])
    print(time.process_time() - started)
    np.save(sys.argv[2], found)
