# From the checkout's root: docker build -f deploy/Dockerfile -t flappy-apex:0.1.0 .
FROM python:3.14-slim

# KubeRay's health checks call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home ray
USER ray
WORKDIR /home/ray
ENV PATH=/home/ray/venv/bin:$PATH

COPY --chown=ray . flappy-apex
RUN python -m venv venv \
    && pip install --no-cache-dir --constraint flappy-apex/constraints.txt "./flappy-apex[s3]" \
    && echo 'export PATH=/home/ray/venv/bin:$PATH' >> .profile

CMD ["flappy", "train"]
