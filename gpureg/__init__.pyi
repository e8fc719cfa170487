from .errors import GpuregError as GpuregError
from .geometry.grid import Grid as Grid
from .geometry.image import Image as Image
from .geometry.transform import Transform as Transform
from .io.images import read as read
from .io.images import write as write
from .io.transforms import read_transform as read_transform
from .metrics.information import MutualInformation as MutualInformation
from .metrics.information import NormalizedMutualInformation as NormalizedMutualInformation
from .metrics.information import Renyi as Renyi
from .metrics.intensity import Correlation as Correlation
from .metrics.intensity import MeanSquaredDifference as MeanSquaredDifference
from .metrics.orientation import Orientation as Orientation
from .optimizers.session_harmony import SessionHarmonySearch as SessionHarmonySearch
from .registration.limits import Limits as Limits
from .registration.pairwise import register as register
from .registration.result import Registration as Registration
from .report.registration import save as save
from .scorer import Scorer as Scorer
from .warping import apply as apply

__version__: str
