FROM python:3.11-bookworm
COPY base.txt /
RUN pip install -r /base.txt
