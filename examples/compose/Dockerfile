FROM python:3.11-slim
ARG EXTRAS=train,serve,ui,postgres
COPY . /source
RUN pip install --no-cache-dir -c /source/constraints.txt "/source[${EXTRAS}]"
WORKDIR /source/examples/compose
