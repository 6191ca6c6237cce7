from .cross_validation import Evaluation as Evaluation, cross_validate as cross_validate
from .model_file import Model as Model
from .prediction import predict as predict
from .splits import Split as Split, make_folds as make_folds
from .study import Study as Study
