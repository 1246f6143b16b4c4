# The Python API. Editors and type checkers read this list, and so does __init__.py.

from lfcore.batch.runner import reconstruct as reconstruct
from lfcore.batch.runner import reconstruct_to_file as reconstruct_to_file
from lfcore.calibration.calibrate import calibrate as calibrate
from lfcore.calibration.fourier.report import views_report as views_report
from lfcore.calibration.scope import Scope as Scope
from lfcore.calibration.white_report import white_report as white_report
from lfcore.common.errors import InputError as InputError
from lfcore.io.volumes.volume import Volume as Volume
from lfcore.optics.parameters import FourierOptics as FourierOptics
from lfcore.optics.parameters import Optics as Optics
from lfcore.plenoptic.capture_files import decode_to_folder as decode_to_folder
from lfcore.plenoptic.capture_files import depth_to_file as depth_to_file
from lfcore.plenoptic.capture_files import upsample_to_folder as upsample_to_folder
from lfcore.plenoptic.captures import decode as decode
from lfcore.plenoptic.captures import depth as depth
from lfcore.plenoptic.captures import upsample as upsample
from lfcore.plenoptic.depth.depth_map import DepthMap as DepthMap
from lfcore.plenoptic.evaluation import evaluate_depth as evaluate_depth
from lfcore.plenoptic.evaluation import evaluate_upsampling as evaluate_upsampling
from lfcore.plenoptic.evaluation import score_disparity as score_disparity
from lfcore.plenoptic.light_field import LightField as LightField
from lfcore.plenoptic.refocusing import all_in_focus as all_in_focus
from lfcore.plenoptic.refocusing import refocus as refocus
from lfcore.reconstruction.depth_survey import suggest_depths as suggest_depths
from lfcore.reconstruction.pipeline import Reconstructor as Reconstructor
from lfcore.refinement.refine import refine as refine
from lfcore.simulation.simulate import simulate as simulate
from lfcore.training.evaluation import evaluate as evaluate
from lfcore.training.finetune.run import finetune as finetune

from .runtime import release_freed_memory as release_freed_memory
from .runtime import tune_process as tune_process
from .training import train as train

__version__: str
