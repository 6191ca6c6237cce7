from .attention import AttentionMIL as AttentionMIL
from .cnn import FineTunedCNN as FineTunedCNN
from .deconvolution import DeconvolutionFeatures as DeconvolutionFeatures
from .handcrafted import HandcraftedFeatures as HandcraftedFeatures
from .milboost import MILBoost as MILBoost
from .milfld import MILFLD as MILFLD
from .rvm import MILRVM as MILRVM, RVM as RVM
from .sparse_coding import SparseCodingFeatures as SparseCodingFeatures
from .svm import VotingSVM as VotingSVM
from .transformer import (
    TransformerFeatures as TransformerFeatures,
    compute_box_weights as compute_box_weights,
)
from .transformer_mil import TransformerMIL as TransformerMIL
