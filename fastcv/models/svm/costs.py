from fastcv.routes import Cost
import os
WARM_START_FOLDS = int(os.environ.get("WS",8))
def class_pairs_fit_cost(w): return Cost(1e-4)
def suits_class_pairs(w): return w.n_classes>int(os.environ.get("PK",2)) and w.n_targets==1 and w.models[0].kernel!="precomputed"
