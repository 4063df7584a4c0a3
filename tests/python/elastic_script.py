"""A job for tests/jobs/test_chaos.py. It takes a worker's flags."""

import os
import sys
import time

from fit_models import Sentences, Tagger, fit_tagger, two_optimizers


class Paced(Sentences):
    def __getitem__(self, index):
        time.sleep(0.002 if "PROBE_FAULT" in os.environ else 0)
        return super().__getitem__(index)


model, data = Tagger(rough=True), Paced(noisy=True)
fit_tagger(model, data, eval_data=Sentences(20), cost=data.length, argv=sys.argv[1:], **two_optimizers(model))
