# Not FROM ann-benchmarks: that image has Python 3.10, and tash_index needs 3.11.
FROM python:3.12-slim

WORKDIR /home/app
COPY run_algorithm.py ./
# The wheel comes from `pip wheel --no-deps`, since tash-index is not on PyPI.
COPY ann_benchmarks/algorithms/tash/tash_index-*.whl /wheels/
RUN pip install --no-cache-dir ansicolors docker psutil pyyaml /wheels/tash_index-*.whl

ENTRYPOINT ["python", "-u", "run_algorithm.py"]
