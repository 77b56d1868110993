"""What every trained model shares: scoring, batch prediction, hold-outs and the contest."""
