from .averaged import AveragedLSVM as AveragedLSVM
from .bags import Bag as Bag
from .base import BagClassifier as BagClassifier
from .convex_hull import ConvexHullMILSVM as ConvexHullMILSVM
from .explanations import compute_heat_limits as compute_heat_limits
from .folds import rank_within_class as rank_within_class
from .inference import select_exact as select_exact, select_sequential as select_sequential
from .lsvm import ContextLSVM as ContextLSVM
from .nrbm import minimize_nrbm as minimize_nrbm
from .pooled import PooledRidge as PooledRidge
from .scaling import BagScaler as BagScaler
from .tuning import Tuned as Tuned
