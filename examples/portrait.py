"""The README's figure: `python examples/portrait.py demo/oregonator.mp4 portrait.png`."""

import sys

import kkljax as kk
from kkljax import plots

video, picture = sys.argv[1:]
y = kk.read_video(video)
observer = kk.fit_observer(y)
plots.portrait(observer(y), y.times, observer.burn_in).savefig(picture)
