# A Dockerfile, because it can name any version of Python. Keep that equal to .python-version.
FROM python:3.14-slim
ARG NB_USER=jovyan
ARG NB_UID=1000
RUN useradd --create-home --uid ${NB_UID} ${NB_USER}
COPY --chown=${NB_UID} . /home/${NB_USER}/ovlib
WORKDIR /home/${NB_USER}/ovlib
# No PyTorch, and one worker: a Binder session has about 2 GB of memory, whatever the host's core count.
RUN pip install --no-cache-dir --constraint constraints.txt --editable . notebook
ENV OVLIB_WORKERS=1
USER ${NB_USER}
