"""Reading a notebook's variables after its last cell, so that it needs no code for the tests."""

from dataclasses import replace

import nbformat

from ovlib.report.execution import execute_notebook

# The arguments of `dict`, evaluated in the notebook's namespace.
PROBES = {
    "01": "shuffled_by_patch=by_patch, shuffled_by_patient=by_patient, majority=majority_accuracy",
    "02": "toy_tree=tree, first_root=layout.box[layout.root == 0], paper_coverage=covered",
    "03": "encoder_error=max_error, n_features=features.shape[1], n_words=encoder.n_words",
    "04": "toy=totals, history=svm.history_, by_hand=by_hand, by_model=by_model",
    "05": "accuracy=accuracy['value'].unstack(), gain=gains['CSP'].effect",
    "06": "accuracy=accuracy['value'].unstack(0) / 100",
    "08": """toy_kappa=kappa, kappa=result.metrics["kappa"], predictions=result.predictions,
        simulated=ours["kappa"], raters=simulated.assign(Model=model_ratings)""",
    "09": """shown=labels[shown].tolist(), y_pred=predicted[shown].tolist(), tested=labels.tolist(),
        error_count=is_wrong.sum(), saliency=scored, top_words=top, n_words=weights.shape[-1]""",
    "10": "counts=counts",
    "11": "path=[step['objective'] for step in hull.paths_[0]['centroid']], witnesses=score",
    "12": "y_true=y_true.tolist(), scores=scores.to_dict('list'), folds=len(splits), null_share=share",
    "14": """methods={", ".join(key): run.metrics[metric] for key, run in runs.items()},
        steps={name: run.metrics[metric] for name, run in steps.items()}""",
    "15": """problems=[len(report.problems), len(invalid_report.problems)], split=split._asdict(),
        objects=shapes["objectType"].value_counts()""",
    "17": """claims=effects.T, shortcut_count=len(optimism),
        controls={name: run.metrics["balanced_accuracy"] for name, run in scored.items()}""",
    "18": "patients_needed=required_count, missed=missed, objectives=solved.to_dict('list')",
}


def execute_with_probe(json_path, notebook, *arguments):
    """Call `execute_notebook` with an extra cell that writes the notebook's probe to `json_path`."""
    document, path = nbformat.read(notebook.path, 4), json_path.with_suffix(".ipynb")
    source = "import pathlib; from ovlib._utils.outputs import write_json\n"
    source += f"write_json(dict({PROBES.get(notebook.number, '')}), pathlib.Path({str(json_path)!r}))"
    document.cells.append(nbformat.v4.new_code_cell(source))
    nbformat.write(document, path)
    document, error = execute_notebook(replace(notebook, path=path), *arguments)
    document.cells.pop()
    return document, error
