"""What a call to the engine may raise, beside ValueError for a refusal."""


class UnknownLoopError(LookupError):
    pass


class EngineDownError(OSError):
    pass
