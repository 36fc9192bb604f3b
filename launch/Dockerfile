# From the repository's root: docker build -f launch/Dockerfile -t jaxdepth .
# For TPUs, add --build-arg EXTRAS=tpu,gcs. JAX's wheels bring CUDA with them.
FROM python:3.12-slim
ARG EXTRAS=cuda,gcs
WORKDIR /opt/jaxdepth
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY configs configs
COPY jaxdepth jaxdepth
RUN pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]" \
    && useradd --create-home --uid 1000 trainer
# GKE mounts the driver there.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 1000
WORKDIR /home/trainer
CMD ["jaxdepth", "--help"]
