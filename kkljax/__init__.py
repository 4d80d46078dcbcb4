from kkljax.observe.banks import *
from kkljax.observe.lift import lift
from kkljax.observe.pca import pca_reduce
from kkljax.signal import Signal
from kkljax.video.read import read_video
