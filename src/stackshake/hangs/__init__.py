"""Why a running job hangs: a capture of its processes, and a judgement that reads nothing but captures."""
